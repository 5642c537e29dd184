package cachestore

import (
	"strings"

	"github.com/freshet-cache/freshet/internal/redisconn"
)

// The prefixes of the auxiliary keys that Freshet keeps for a cached key.
const (
	leasePrefix     = redisconn.ReservedPrefix + "l" // a lease, or a marker
	staleCopyPrefix = redisconn.ReservedPrefix + "c" // the stale copy, which outlives the key
	stagingPrefix   = redisconn.ReservedPrefix + "v" // followed by a lease token: a large value before its rename
)

// buildAuxKey returns the auxiliary key with prefix that shares key's cluster slot.
func buildAuxKey(prefix, key string) string {
	opening, closing := getSlotAffixes(key)
	return prefix + opening + key + closing
}

// getSlotAffixes returns the text around key that keeps an auxiliary key in key's slot. That is a pair
// of braces, unless key contains "}". Then key's own hash tag applies, or a computed one if it has
// none.
func getSlotAffixes(key string) (opening, closing string) {
	switch {
	case strings.IndexByte(key, '}') < 0:
		return "{", "}"
	case redisconn.GetHashTag(key) != key:
		return ":", ""
	default:
		return "#{" + redisconn.GetSlotTag(redisconn.GetSlot(key)) + "}", ""
	}
}

// buildAuxKeys returns the auxiliary key of each key in g, in two allocations.
func buildAuxKeys(prefix string, keys []string, g redisconn.KeyGroup) []string {
	var all strings.Builder
	all.Grow(len(g.Indexes) * (len(prefix) + len(keys[g.Indexes[0]]) + 4))
	names := make([]string, len(g.Indexes))
	for i, index := range g.Indexes {
		start := all.Len()
		opening, closing := getSlotAffixes(keys[index])
		for _, part := range [...]string{prefix, opening, keys[index], closing} {
			all.WriteString(part)
		}
		names[i] = all.String()[start:]
	}
	return names
}

// LeaseKey returns the name of the key that holds key's lease or marker.
func LeaseKey(key string) string { return buildAuxKey(leasePrefix, key) }

// buildLeaseKeyPrefixes returns prefixes that cover the lease key of every key that starts with prefix.
func buildLeaseKeyPrefixes(prefix string) []string {
	return []string{leasePrefix + "{" + prefix, leasePrefix + ":" + prefix, leasePrefix + "#"}
}

// parseUserKey returns name if it is a user's key, or the user's key whose lease key it is. It reports
// false for Freshet's other keys.
func parseUserKey(name string) (string, bool) {
	if !strings.HasPrefix(name, redisconn.ReservedPrefix) {
		return name, true
	}
	rest, ok := strings.CutPrefix(name, leasePrefix)
	if !ok || rest == "" {
		return "", false
	}
	switch rest[0] {
	case '{':
		return strings.CutSuffix(rest[1:], "}")
	case ':':
		return rest[1:], true
	case '#':
		_, key, ok := strings.Cut(rest, "}")
		return key, ok
	}
	return "", false
}

// newCallBuilder returns a function that builds a call of s with a group's keys, their lease keys and
// then arguments.
func newCallBuilder(s *redisconn.Script, keys []string, arguments ...any) func(redisconn.KeyGroup) *redisconn.Call {
	return func(g redisconn.KeyGroup) *redisconn.Call {
		c := s.StartCall(g.Slot, 2*len(g.Indexes), len(arguments))
		c.Args = append(appendKeysAndLeaseKeys(c.Args, keys, g), arguments...)
		return c
	}
}
