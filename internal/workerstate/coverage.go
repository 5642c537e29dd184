package workerstate

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/keys"
	"github.com/freshet-cache/freshet/internal/mysqldb"
)

// manifestFormat is the version of a stored Manifest.
const manifestFormat = 1

// MaxCoverageAge bounds how long a reader may store keys after one read of the heartbeat. A worker with
// new settings sweeps again after that long.
const MaxCoverageAge = 3 * time.Second

// ErrNotCovered says that the worker does not keep a cache fresh with the settings that this process
// has for it.
var ErrNotCovered = errors.New("the worker does not cover this configuration")

// CoverageError is an [ErrNotCovered] with its cause.
type CoverageError struct {
	// Conflict says that the worker stores different values under the cache's keys, so this process must
	// neither read nor store them. If it is false, the process behaves as if no worker were running.
	Conflict bool
	// OtherServer says that the MySQL servers differ, as they do for a moment in a failover.
	OtherServer bool
	Cause       string
}

func (e *CoverageError) Error() string { return ErrNotCovered.Error() + ": " + e.Cause }
func (e *CoverageError) Unwrap() error { return ErrNotCovered }

// Manifest says what the keys of each cache hold.
type Manifest struct {
	Format int                      `json:"format"`
	Caches map[string]CacheIdentity `json:"caches"`
	// Qualified says that no cache depends on the DSN's default database.
	Qualified bool `json:"qualified,omitempty"`
}

// CacheIdentity is what two processes must agree on to share a cache's keys.
type CacheIdentity struct {
	Fingerprint string `json:"fingerprint"`
	Glob        string `json:"glob"` // of its keys
	Stored      bool   `json:"stored,omitempty"`
	WriteBack   bool   `json:"write_back,omitempty"`
}

// NewManifest describes the caches of cfg.
func NewManifest(cfg *config.Config) Manifest {
	m := Manifest{Format: manifestFormat, Caches: map[string]CacheIdentity{}, Qualified: true}
	for _, c := range cfg.Caches {
		identity := CacheIdentity{Fingerprint: c.Fingerprint(), Stored: c.Store != "", WriteBack: c.WriteBack != nil}
		if template, err := keys.Parse(c.Key); err == nil { // config.Load rejects invalid templates
			identity.Glob = template.KeyPattern(nil, 0).Glob()
		}
		m.Caches[c.Name] = identity
		isUnqualified := func(d config.Dependency) bool { return d.Lookup != "" || !strings.Contains(d.Table, ".") }
		if c.Query != "" || c.Table != "" && !strings.Contains(c.Table, ".") || slices.ContainsFunc(c.DependsOn, isUnqualified) {
			m.Qualified = false
		}
	}
	return m
}

func digestManifest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:8])
}

// findCollision returns a cache of m that has the keys of cache and would store other
// values in them. Caches whose keys are only evicted may share them.
func (m Manifest) findCollision(cache CacheIdentity) (name string, found bool) {
	for name, other := range m.Caches {
		if other.Glob == cache.Glob && (other.Stored || cache.Stored) {
			return name, true
		}
	}
	return "", false
}

// checkCovers compares a worker's manifest with a reader's identity of the named cache.
func (m Manifest) checkCovers(name string, expected CacheIdentity) *CoverageError {
	actual, isListed := m.Caches[name]
	if isListed && actual == expected {
		return nil
	}
	if isListed {
		return &CoverageError{Conflict: true, Cause: fmt.Sprintf(
			"its settings for cache %s (keys %s, fingerprint %s) differ from these (keys %s, fingerprint %s); give the worker and its readers the same file",
			name, actual.Glob, actual.Fingerprint, expected.Glob, expected.Fingerprint)}
	}
	if other, found := m.findCollision(expected); found {
		return &CoverageError{Conflict: true, Cause: fmt.Sprintf(
			"it has no cache %s, and uses the keys %s for cache %s; give the worker and its readers the same file", name, expected.Glob, other)}
	}
	return &CoverageError{Cause: fmt.Sprintf("it has no cache %s; restart the worker with this file, or give this file its own `namespace` and worker", name)}
}

// Origin identifies the MySQL servers whose commits a heartbeat covers.
type Origin struct {
	// Primary is the server of the worker's mysql.dsn.
	Primary  mysqldb.Identity `json:"primary"`
	Replicas []string         `json:"replicas,omitempty"` // the servers of mysql.replicas
	// Relayed says that commits reach the worker through replication or Kafka, so a reader may load from
	// any server of the same replication topology.
	Relayed bool `json:"relayed,omitempty"`
}

// CheckCovers compares the origin with actual, the server that another process loads from. An empty
// server or database on either side matches any value.
func (o Origin) CheckCovers(actual mysqldb.Identity, qualified bool) *CoverageError {
	expected := o.Primary
	sameServer := actual.Server == expected.Server || slices.Contains(o.Replicas, actual.Server) || o.Relayed && expected.MayReplicate(actual)
	sameDatabase := qualified || actual.Database == "" || expected.Database == "" || actual.Database == expected.Database
	if actual.Server == "" || expected.Server == "" || sameServer && sameDatabase {
		return nil
	}
	return &CoverageError{Conflict: true, OtherServer: true, Cause: fmt.Sprintf(
		"it follows %s, and mysql.dsn leads to %s; give each MySQL server or database its own `namespace`, "+
			"list a replica in mysql.replicas, or stop the old workers before a move", expected, actual)}
}
