// Package configgen generates an initial config file from a database schema, for `freshet init`.
package configgen

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/freshet-cache/freshet/internal/schema"
)

const (
	// maxCaches is the maximum number of caches in a config file.
	maxCaches = 1000
	// maxNameLength is below the 64-byte limit on cache names, to allow for a numeric suffix.
	maxNameLength = 56
)

const preamble = `# Each cache below names the Redis key of a row. When the row changes, Freshet evicts the key.
#
#   1. Edit each key to match your application's format, and delete the caches that it does not use.
#   2. "freshet check" shows which existing keys each template matches.
#   3. "freshet tail" shows what each change would evict, and writes nothing.
#   4. "freshet run". A first start evicts every key that matches, unless given --trust-existing.

mysql:
  dsn: ${MYSQL_DSN}

redis:
  url: %s  # the application's server and database number

# To have Freshet load a cache's values too, add "store: json" and "columns: [...]".
caches:
`

var (
	identifierRegexp    = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	nonIdentifierRegexp = regexp.MustCompile(`[^A-Za-z0-9_]+`)
	// yamlKeywords must be quoted to be parsed as strings.
	yamlKeywords = []string{"null", "true", "false", "yes", "no", "on", "off", "y", "n"}
)

// Draft is a generated config file.
type Draft struct {
	Text   string
	Caches int
	// Skipped has one message per table that got no cache, with the reason.
	Skipped []string
}

// Generate returns a config file with one cache for each primary key and unique key of tables. The
// tables must be in the DSN's database. redisURL is written without quoting.
func Generate(tables []*schema.Table, redisURL string) Draft {
	var d Draft
	var text strings.Builder
	fmt.Fprintf(&text, preamble, redisURL)
	// Each key starts with its cache's name, and the key prefix "freshet:" is reserved.
	usedNames := nameSet{"freshet": true}
	for _, table := range slices.SortedFunc(slices.Values(tables), func(a, b *schema.Table) int { return cmp.Compare(a.Name.Table, b.Name.Table) }) {
		if strings.HasPrefix(table.Name.Table, "freshet_") {
			continue // Freshet's own write-back tables
		}
		indexes, reason := listUniqueIndexes(table), ""
		switch {
		case table.View:
			reason = "it is a view"
		case len(indexes) == 0:
			reason = "it has no primary or unique key whose columns can be used in a Redis key"
		case d.Caches+len(indexes) > maxCaches:
			reason = fmt.Sprintf("a file holds %d caches at most", maxCaches)
		}
		if reason != "" {
			d.Skipped = append(d.Skipped, fmt.Sprintf("%q: %s", table.Name.Table, reason))
			continue
		}
		for _, index := range indexes {
			writeCache(&text, usedNames, table, index)
		}
		d.Caches += len(indexes)
	}
	for _, skipped := range d.Skipped[:min(len(d.Skipped), maxCaches)] {
		fmt.Fprintf(&text, "# No cache for %s.\n", skipped)
	}
	d.Text = strings.TrimSpace(text.String()) + "\n"
	return d
}

// listUniqueIndexes returns the distinct unique indexes of table whose columns can all be used in a
// key template.
func listUniqueIndexes(table *schema.Table) (indexes []schema.Index) {
	isUnusable := func(name string) bool {
		column := table.Column(name)
		return column == nil || !column.IsKeyable() || name != strings.TrimSpace(name) // the config parser trims values
	}
	for _, index := range table.Indexes {
		repeated := slices.ContainsFunc(indexes, func(k schema.Index) bool { return slices.Equal(k.Columns, index.Columns) })
		if (index.Primary || index.Unique) && !repeated && !slices.ContainsFunc(index.Columns, isUnusable) {
			indexes = append(indexes, index)
		}
	}
	return indexes
}

func writeCache(text *strings.Builder, usedNames nameSet, tableSchema *schema.Table, index schema.Index) {
	table := tableSchema.Name.Table
	name, kind := table, "primary"
	if !index.Primary {
		name, kind = table+"_by_"+strings.Join(index.Columns, "_"), "unique"
	}
	name = usedNames.allocateName(name, "table")
	if !identifierRegexp.MatchString(table) {
		table = schema.Quote(table)
	}

	key, bind, renamed := name, []string{}, false
	placeholders := nameSet{}
	var params []string
	for _, column := range index.Columns {
		placeholder := placeholders.allocateName(column, "column")
		key, renamed = key+":{"+placeholder+"}", renamed || placeholder != column
		bind = append(bind, quoteScalar(placeholder)+": "+quoteScalar(column))
		if tableSchema.Column(column).Kind == schema.Text {
			params = append(params, quoteScalar(placeholder)+`: {pattern: ".*"}`)
		}
	}
	fmt.Fprintf(text, "  %s:  # by %s key\n    key: %q\n", quoteScalar(name), kind, key)
	if params != nil {
		fmt.Fprintf(text, "    params: {%s}  # matches colons too; \"[^:]*\" excludes other programs' keys with this prefix\n", strings.Join(params, ", "))
	}
	if renamed { // only `bind` can map a placeholder to a column with a different name
		fmt.Fprintf(text, "    depends_on:\n      - table: %s\n        bind: {%s}\n\n", quoteScalar(table), strings.Join(bind, ", "))
	} else {
		fmt.Fprintf(text, "    table: %s\n\n", quoteScalar(table))
	}
}

// nameSet holds the identifiers that are in use, in lower case.
type nameSet map[string]bool

// allocateName converts requested to an identifier that is not in n, and adds it to n. It starts
// from fallback if requested has no ASCII letter or digit.
func (n nameSet) allocateName(requested, fallback string) string {
	base := nonIdentifierRegexp.ReplaceAllString(requested, "_")
	if strings.Trim(base, "_") == "" {
		base = fallback
	}
	base = base[:min(len(base), maxNameLength)]
	name := base
	for i := 2; n[strings.ToLower(name)]; i++ {
		name = base + "_" + strconv.Itoa(i)
	}
	n[strings.ToLower(name)] = true
	return name
}

// quoteScalar quotes and escapes text if necessary, so that the config parser reads it unchanged.
func quoteScalar(text string) string {
	if identifierRegexp.MatchString(text) && !slices.Contains(yamlKeywords, strings.ToLower(text)) {
		return text
	}
	return strconv.Quote(strings.ReplaceAll(text, "${", "$${"))
}
