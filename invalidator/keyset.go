package invalidator

import "github.com/freshet-cache/freshet/invalidator/internal/routing"

// keySet accumulates the keys and patterns of several invalidations of one cache. It never
// collapses patterns into a sweep, so the caller must bound its size.
type keySet struct {
	exactKeys routing.Tuples
	patterns  routing.PatternSet
}

func (s *keySet) add(exactKeys *routing.Tuples, patterns []routing.Pattern) {
	s.exactKeys.Extend(exactKeys)
	for _, pattern := range patterns {
		if s.patterns == nil {
			s.patterns = routing.PatternSet{}
		}
		s.patterns[routing.PatternID{Bound: pattern.Bound(), ID: pattern.ID()}] = pattern
	}
}
