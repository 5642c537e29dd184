package cachestore

import (
	"context"
	"slices"
	"strings"

	"github.com/freshet-cache/freshet/internal/redisconn"
)

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// BuildPrefixGlob returns a glob that matches every key that starts with one of prefixes.
func BuildPrefixGlob(prefixes []string) string {
	first, last, shared := slices.Min(prefixes), slices.Max(prefixes), 0
	for shared < len(first) && shared < len(last) && first[shared] == last[shared] {
		shared++
	}
	return globEscaper.Replace(first[:shared]) + "*"
}

// Scan visits every user's key that matches glob. A key may be visited more than once.
func (s *Store) Scan(ctx context.Context, glob string, visit redisconn.Visitor) error {
	return s.scanGlobs(ctx, visit, glob)
}

// ScanWithMarkers is Scan, but also visits negatively cached keys. It may visit keys that do not match
// glob.
func (s *Store) ScanWithMarkers(ctx context.Context, glob string, visit redisconn.Visitor) error {
	return s.scanGlobs(ctx, visit, buildLeaseKeyGlob(glob), glob)
}

func (s *Store) scanGlobs(ctx context.Context, visit redisconn.Visitor, globs ...string) error {
	session, err := s.pool.OpenSession(ctx)
	if err != nil {
		return err
	}
	defer session.Close()
	return session.Scan(ctx, visitUserKeys(visit), globs...)
}

func buildLeaseKeyGlob(glob string) string { return leasePrefix + "*" + glob + "*" }

// ScanWithFills visits every user's key that matches glob, including those that have only a lease key.
// It may visit keys that do not match.
//
// SCAN guarantees only keys that exist for the whole scan, and a fill replaces a lease key with a
// cached key. In a single pass, the lease key could disappear ahead of the cursor and the cached key
// appear behind it. So the lease keys are scanned first: a visitor that evicts has revoked every older
// lease before the pass over the cached keys begins.
func ScanWithFills(ctx context.Context, session *redisconn.Session, glob string, visit redisconn.Visitor) error {
	return session.Scan(ctx, visitUserKeys(visit), buildLeaseKeyGlob(glob), glob)
}

func visitUserKeys(visit redisconn.Visitor) redisconn.Visitor {
	return func(names []string) error { return visit(parseUserKeys(names)) }
}

// parseUserKeys applies parseUserKey to names in place, and drops Freshet's other keys.
func parseUserKeys(names []string) []string {
	keys := names[:0]
	for _, name := range names {
		if key, ok := parseUserKey(name); ok {
			keys = append(keys, key)
		}
	}
	return keys
}
