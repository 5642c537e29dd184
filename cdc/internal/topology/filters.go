package topology

import (
	"regexp"
	"slices"
	"strings"

	"github.com/freshet-cache/freshet/internal/schema"
)

// replicationFilters are a channel's replicate-* options.
type replicationFilters struct {
	doSchemas, ignoreSchemas   []string
	doTables, ignoreTables     []string
	doPatterns, ignorePatterns []string // LIKE patterns
}

// parseFilters parses options, which maps lower-case option names to comma-separated lists.
func parseFilters(options map[string]string) replicationFilters {
	split := func(name string) []string {
		return strings.FieldsFunc(options["replicate_"+name], func(r rune) bool { return r == ',' })
	}
	return replicationFilters{
		split("do_db"), split("ignore_db"), split("do_table"), split("ignore_table"), split("wild_do_table"), split("wild_ignore_table"),
	}
}

func (f replicationFilters) isEmpty() bool {
	return len(f.doSchemas)+len(f.ignoreSchemas)+len(f.doTables)+len(f.ignoreTables)+len(f.doPatterns)+len(f.ignorePatterns) == 0
}

// acceptsTable reports whether a replica applies the rows of table. It evaluates the rules in the server's order.
func (f replicationFilters) acceptsTable(table schema.Name) bool {
	name := table.String()
	matchesName := func(pattern string) bool { return matchLike(pattern, name) }
	switch {
	case len(f.doSchemas) > 0 && !slices.Contains(f.doSchemas, table.Schema),
		len(f.doSchemas) == 0 && slices.Contains(f.ignoreSchemas, table.Schema):
		return false
	case slices.Contains(f.doTables, name):
		return true
	case slices.Contains(f.ignoreTables, name):
		return false
	case slices.ContainsFunc(f.doPatterns, matchesName):
		return true
	case slices.ContainsFunc(f.ignorePatterns, matchesName):
		return false
	}
	return len(f.doTables)+len(f.doPatterns) == 0
}

// likeSyntax translates a LIKE pattern that regexp.QuoteMeta has escaped.
var likeSyntax = strings.NewReplacer(`\\%`, "%", `\\_`, "_", `\\\\`, `\\`, "%", ".*", "_", ".")

func matchLike(pattern, text string) bool {
	matched, _ := regexp.MatchString("(?s)^"+likeSyntax.Replace(regexp.QuoteMeta(pattern))+"$", text) // fails only for invalid UTF-8
	return matched
}
