package routing

import (
	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/keys"
)

// maxPatterns bounds a PatternSet. A larger set collapses into a sweep of the whole cache.
const maxPatterns = 20_000

// PatternBytes is the approximate memory use of one pattern in a PatternSet.
const PatternBytes = 256

// Pattern is a key pattern to invalidate, with the reason why its exact keys are unknown.
type Pattern struct {
	keys.KeyPattern
	Reason cdc.Reason
	Detail string
}

// PatternID identifies a pattern within its cache. The zero value is the whole cache.
type PatternID struct {
	Bound keys.Mask
	ID    string
}

// PatternSet holds patterns of one cache. The pattern that matches the whole cache replaces all others.
type PatternSet map[PatternID]Pattern

// Add inserts pattern, which must belong to c.
func (s *PatternSet) Add(c *catalog.Cache, pattern Pattern) {
	if s.CoversWholeCache() {
		return
	}
	if len(*s) >= maxPatterns {
		pattern = Pattern{KeyPattern: MatchAllKeys(c), Reason: cdc.Overflow}
	}
	switch {
	case pattern.Bound() == 0:
		*s = PatternSet{{}: pattern}
	case *s == nil:
		*s = PatternSet{{pattern.Bound(), pattern.ID()}: pattern}
	default:
		(*s)[PatternID{pattern.Bound(), pattern.ID()}] = pattern
	}
}

func (s PatternSet) CoversWholeCache() bool {
	_, ok := s[PatternID{}]
	return ok
}

// MatchAllKeys returns the pattern that binds none of c's placeholders.
func MatchAllKeys(c *catalog.Cache) keys.KeyPattern {
	return c.Template.KeyPattern(make([]string, len(c.Template.Placeholders())), 0)
}
