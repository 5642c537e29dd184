package diagnostics

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/redisconn"
)

const (
	// The scan stops after maxScanSteps SCAN calls in one database, or after scanTimeout in total.
	maxScanSteps   = 200_000 / redisconn.ScanCount
	scanTimeout    = 10 * time.Second
	maxSampleCount = 3
)

// KeyScanReport describes which of the keys in Redis match each cache's template.
type KeyScanReport struct {
	Database int `json:"database"`
	Scanned  int `json:"scanned"`
	// Complete is false if the scan stopped at maxScanSteps or scanTimeout.
	Complete bool              `json:"complete"`
	Caches   []TemplateMatches `json:"caches"`

	warnings []string
}

// TemplateMatches describes the keys that match one template.
type TemplateMatches struct {
	Cache    string `json:"cache"`
	Template string `json:"template"`
	KeySample
	// NearMatches is set only if no key matches.
	NearMatches []NearMatch `json:"elsewhere,omitempty"`
}

// KeySample counts keys, and keeps the first maxSampleCount of them.
type KeySample struct {
	Count   int      `json:"count"`
	Samples []string `json:"samples,omitempty"`
}

func (t *KeySample) addKey(key string) {
	t.Count++
	if len(t.Samples) < maxSampleCount {
		t.Samples = append(t.Samples, key)
	}
}

// NearMatch describes keys that match a template but are in another Redis database, or have an extra prefix such as
// frameworks add.
type NearMatch struct {
	Database int    `json:"database"`
	Prefix   string `json:"prefix,omitempty"`
	KeySample
}

// cacheScan accumulates the keys of one database that match one cache's template.
type cacheScan struct {
	cache     *catalog.Cache
	formatErr error // for the first matching key whose format differs from the one that changes evict
	exact     KeySample
	prefix    string // the first extra prefix that was seen
	prefixed  KeySample
}

func (f *cacheScan) matchKey(key string) {
	if template := f.cache.Template; template.Match(key) {
		f.exact.addKey(key)
		if f.formatErr == nil {
			f.formatErr = f.cache.CheckKeyFormat(key)
		}
	} else if prefixLength := strings.LastIndex(key, template.Prefix()); prefixLength > 0 && f.exact.Count == 0 && template.Match(key[prefixLength:]) {
		if f.prefix == "" || f.prefix == key[:prefixLength] {
			f.prefix = key[:prefixLength]
			f.prefixed.addKey(key)
		}
	}
}

func (s checker) checkKeys(ctx context.Context, f *Findings) {
	var err error
	if f.Keys, err = s.scanKeys(ctx); err != nil {
		f.Warnings = append(f.Warnings, "cannot scan for existing keys: "+err.Error())
	}
	if f.Keys != nil {
		f.Warnings = append(f.Warnings, f.Keys.warnings...)
	}
}

// scanKeys scans the configured database and, if a template matches no key, the other databases. On an error it may
// also return a partial report.
func (s checker) scanKeys(ctx context.Context) (*KeyScanReport, error) {
	report, deadline := &KeyScanReport{Database: s.Store.Keys.Database()}, time.Now().Add(scanTimeout)
	scans, scannedCount, complete, err := s.scanDatabase(ctx, report.Database, deadline)
	if err != nil {
		return nil, err
	}
	report.Scanned, report.Complete = scannedCount, complete
	for i, c := range s.Catalog.Caches() {
		report.Caches = append(report.Caches, TemplateMatches{Cache: c.Name, Template: c.Key, KeySample: scans[i].exact})
		if err := scans[i].formatErr; err != nil {
			report.warnings = append(report.warnings, err.Error())
		}
	}
	if !slices.ContainsFunc(report.Caches, func(m TemplateMatches) bool { return m.Count == 0 }) {
		return report, nil
	}
	report.addNearMatches(report.Database, scans)
	otherDatabases, err := s.Store.Keys.ListOtherDatabases(ctx)
	for _, database := range otherDatabases {
		if scans, _, _, err = s.scanDatabase(ctx, database, deadline); err != nil {
			break
		}
		report.addNearMatches(database, scans)
	}
	return report, err
}

func (s *KeyScanReport) addNearMatches(database int, scans []cacheScan) {
	for i, f := range scans {
		switch m := &s.Caches[i]; {
		case m.Count > 0:
		case f.exact.Count > 0:
			m.NearMatches = append(m.NearMatches, NearMatch{database, "", f.exact})
		case f.prefixed.Count > 0:
			m.NearMatches = append(m.NearMatches, NearMatch{database, f.prefix, f.prefixed})
		}
	}
}

// scanDatabase returns one cacheScan for each cache, in catalog order.
func (s checker) scanDatabase(ctx context.Context, database int, deadline time.Time) (scans []cacheScan, scannedCount int, complete bool, err error) {
	for _, c := range s.Catalog.Caches() {
		scans = append(scans, cacheScan{cache: c})
	}
	stepCount := 0
	complete, err = s.Store.Keys.ScanDatabase(ctx, database, func(keys []string) bool {
		for i := range scans {
			for _, key := range keys {
				scans[i].matchKey(key)
			}
		}
		stepCount, scannedCount = stepCount+1, scannedCount+len(keys)
		return stepCount < maxScanSteps && time.Now().Before(deadline)
	})
	return scans, scannedCount, complete, err
}
