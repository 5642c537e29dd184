package workerstate

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/redisconn"
)

const (
	// registrationsKey holds the workers of all namespaces.
	registrationsKey   = redisconn.ReservedPrefix + "registrations"
	registrationFormat = 1
)

// registration tells the processes of other namespaces which keys a worker uses.
type registration struct {
	Format    int              `json:"format"`
	Namespace string           `json:"namespace"`
	Server    mysqldb.Identity `json:"server"`
	Manifest  Manifest         `json:"manifest"`
}

func (s *Store) newRegistration() registration {
	s.reader.mu.Lock()
	defer s.reader.mu.Unlock()
	return registration{registrationFormat, s.Namespace, s.reader.server, s.reader.expected}
}

// RegisterWorker publishes the expected caches and server under the name worker, for ttl. A ttl of 0
// deletes the registration.
func (s *Store) RegisterWorker(ctx context.Context, worker string, ttl time.Duration) error {
	return s.putReport(ctx, registrationsKey, worker, []byte(encodeJSON(s.newRegistration())), ttl)
}

// FindCollisions returns, by name, each expected cache under whose keys a live worker of
// another namespace keeps other values.
func (s *Store) FindCollisions(ctx context.Context) (map[string]*CoverageError, error) {
	texts, err := s.listReports(ctx, registrationsKey)
	own, collisions := s.newRegistration(), map[string]*CoverageError{}
	for _, text := range texts {
		var other registration
		if json.Unmarshal(text, &other) != nil || other.Format != registrationFormat || other.Namespace == own.Namespace {
			continue
		}
		sameDatabase := Origin{Primary: other.Server}.CheckCovers(own.Server, own.Manifest.Qualified) == nil
		for name, cache := range own.Manifest.Caches {
			otherName, found := other.Manifest.findCollision(cache)
			// Each namespace has its own write-back log, which the other's fills would miss.
			sameValues := sameDatabase && cache == other.Manifest.Caches[otherName] && !cache.WriteBack
			if found && !sameValues {
				collisions[name] = &CoverageError{Conflict: true, Cause: fmt.Sprintf(
					"cache %s has the keys %s, as has cache %s of namespace %q, whose worker follows %s; "+
						"a namespace does not separate keys, so give one of the two another `key` or another Redis database",
					name, cache.Glob, otherName, other.Namespace, other.Server)}
			}
		}
	}
	return collisions, err
}

// RegisterReader publishes the expected caches for a reader that has found no heartbeat.
// It stores keys without knowing a worker's settings, until it next reads the heartbeat.
func (s *Store) RegisterReader(ctx context.Context) error {
	manifest := encodeJSON(s.newRegistration().Manifest)
	return s.putReport(ctx, s.StateKey("readers"), digestManifest(manifest), []byte(manifest), MaxCoverageAge)
}

// FindConflictingReaders returns the expected caches under whose keys a registered
// reader stores other values.
func (s *Store) FindConflictingReaders(ctx context.Context) ([]string, error) {
	texts, err := s.listReports(ctx, s.StateKey("readers"))
	own, caches := s.newRegistration().Manifest, map[string]bool{}
	for _, text := range texts {
		var reader Manifest
		if json.Unmarshal(text, &reader) != nil {
			continue
		}
		for name, cache := range own.Caches {
			if cause := reader.checkCovers(name, cache); cause != nil && cause.Conflict {
				caches[name] = true
			}
		}
	}
	return slices.Collect(maps.Keys(caches)), err
}
