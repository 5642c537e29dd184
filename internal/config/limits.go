package config

import (
	"fmt"

	"github.com/goccy/go-yaml/token"
)

// Limits on the size of a config file. They are far above what a real file needs.
const (
	maxFileSize  = 1 << 20 // bytes, before and after alias expansion
	maxDepth     = 32
	maxNodes     = 100_000 // before and after alias expansion
	maxKeys      = 25_000
	maxKeyLength = 200
	maxCaches    = 1000
	maxProblems  = 50 // problems listed in one error
)

// checkLimits returns the line number and description of the first limit that tokens exceed, or an
// empty message. It must run before the YAML parser, whose cost is quadratic in nesting depth and in
// the number of keys in a mapping, and which copies every enclosing key for each value.
func checkLimits(tokens token.Tokens) (line int, message string) {
	var (
		brackets, keys, values int
		columns                []int // text columns of the enclosing keys and list dashes
	)
	indent := func(t *token.Token) {
		if brackets > 0 {
			return
		}
		for len(columns) > 0 && columns[len(columns)-1] >= t.Position.Column {
			columns = columns[:len(columns)-1]
		}
		columns = append(columns, t.Position.Column)
	}
	for _, t := range tokens {
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			brackets++
		case token.SequenceEndType, token.MappingEndType:
			brackets--
		case token.CollectEntryType:
			values++
		case token.SequenceEntryType, token.MappingKeyType:
			values++
			indent(t)
		default:
			if t.NextType() != token.MappingValueType {
				continue
			}
			if len(t.Value) > maxKeyLength {
				return t.Position.Line, fmt.Sprintf("a name is longer than %d bytes; %s", maxKeyLength, quoteHint)
			}
			keys++
			indent(t)
		}
		switch {
		case brackets+len(columns) > maxDepth:
			return t.Position.Line, fmt.Sprintf("nested more than %d deep", maxDepth)
		case keys > maxKeys || values > maxNodes:
			return t.Position.Line, fmt.Sprintf("the file holds more than %d settings or %d values", maxKeys, maxNodes)
		}
	}
	return 0, ""
}
