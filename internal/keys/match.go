package keys

import (
	"slices"
	"strings"
)

// Match reports whether key matches the template.
func (t *Template) Match(key string) bool {
	s := splitter{template: t, key: key, limit: 1}
	return s.search()
}

// ParseKey returns the placeholder values that produce key. It returns false if key does not match,
// can be split in several ways, or contains a placeholder only as a hash.
func (t *Template) ParseKey(key string) ([]string, bool) {
	s := splitter{template: t, key: key, captured: ^Mask(0), limit: 2}
	if !s.search() || len(s.ids) != 1 {
		return nil, false
	}
	texts := splitID(s.ids[0], len(t.segments))
	values := make([]string, len(t.names))
	var known Mask
	for i := range t.segments {
		seg := &t.segments[i]
		if value, ok := seg.invertFilters(texts[i]); ok && (!known.contains(seg.placeholder) || !seg.isLossy()) {
			values[seg.placeholder] = value
			known |= 1 << seg.placeholder
		}
	}
	if known != t.allPlaceholders() || t.Key(values) != key {
		return nil, false
	}
	return values, true
}

func (seg *segment) invertFilters(text string) (value string, ok bool) {
	for _, f := range slices.Backward(seg.filters) {
		if text, ok = f.invert(text, seg.inputMatcher); !ok {
			return "", false
		}
	}
	return text, true
}

// splitter is a backtracking search for the ways to split a key into a template's segments. For
// example, "a:{x}-{y}" splits "a:1-2-3" in two ways. Most templates allow only one.
type splitter struct {
	template *Template
	key      string
	captured Mask // segments whose texts are returned in ids
	fixed    Mask // segments whose texts the caller has set
	limit    int  // maximum number of results; 0 for no limit

	texts       [maxSegments]string  // the candidate split
	visited     map[searchState]bool // allocated at the first branch; prevents exponential search time
	resultCount int
	ids         []string // one ID per result, if captured is not 0
}

type searchState struct {
	segmentIndex, offset int
	earlierTexts         string // ID of the texts so far that are captured or repeated later
}

func (s *splitter) search() bool {
	if len(s.key) <= maxKeyLength && strings.HasPrefix(s.key, s.template.prefix) {
		s.searchFrom(0, len(s.template.prefix))
	}
	return s.resultCount > 0
}

// searchFrom matches the segments from index i against key[offset:]. It returns false once the
// result limit is reached.
func (s *splitter) searchFrom(i, offset int) bool {
	segments, rest := s.template.segments, s.key[offset:]
	if i == len(segments) {
		return rest != "" || s.recordResult()
	}
	seg := &segments[i]
	if s.fixed.contains(i) || seg.repeatOf >= 0 {
		if seg.repeatOf >= 0 {
			s.texts[i] = s.texts[seg.repeatOf]
		}
		after, ok := strings.CutPrefix(rest, s.texts[i])
		return !ok || !strings.HasPrefix(after, seg.suffix) || s.searchFrom(i+1, offset+len(s.texts[i])+len(seg.suffix))
	}

	shortest, longest := 0, seg.outputMatcher.countAllowedPrefix(rest)
	switch {
	case i == len(segments)-1:
		shortest = max(0, len(rest)-len(seg.suffix))
		longest = min(longest, shortest)
	case seg.suffix != "" && !seg.outputMatcher.alphabet[seg.suffix[0]]:
		shortest = longest
	}
	for n := shortest; n <= longest; n++ {
		if !strings.HasPrefix(rest[n:], seg.suffix) {
			continue
		}
		s.texts[i] = rest[:n]
		next := offset + n + len(seg.suffix)
		if shortest < longest && !s.tryBranch(i, next) || shortest == longest && !seg.outputMatcher.matchAllowedBytes(rest[:n]) {
			continue
		}
		if !s.searchFrom(i+1, next) {
			return false
		}
	}
	return true
}

// tryBranch reports whether segment i accepts its candidate text and the search has not yet visited
// the resulting state. If so, it marks that state as visited.
func (s *splitter) tryBranch(i, next int) bool {
	state := searchState{i, next, joinID(s.texts[:i+1], s.captured|s.template.repeatedSegments)}
	if s.visited[state] || !s.template.segments[i].outputMatcher.matchAllowedBytes(s.texts[i]) {
		return false
	}
	if s.visited == nil {
		s.visited = map[searchState]bool{}
	}
	s.visited[state] = true
	return true
}

func (s *splitter) recordResult() bool {
	s.resultCount++
	if s.captured != 0 {
		s.ids = append(s.ids, joinID(s.texts[:len(s.template.segments)], s.captured))
	}
	return s.resultCount != s.limit
}
