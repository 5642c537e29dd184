package catalog

import (
	"regexp"
	"slices"
	"strings"

	"github.com/freshet-cache/freshet/internal/keys"
	"github.com/freshet-cache/freshet/internal/schema"
	"github.com/freshet-cache/freshet/internal/sqlexec"
)

// Dependency says which keys a change to some tables makes stale.
type Dependency struct {
	Pattern *keys.TablePattern
	// Bind has an entry for each placeholder.
	Bind []Binding
	// Watch lists the columns whose change matters. Nil means all of them.
	Watch  []string
	Lookup *Lookup

	path   []string // to the dependency's settings, within the cache's
	shards []Shard  // ordered by name
}

// Binding is the source of a placeholder's value: a column of the changed row, or a capture from its table's
// name. With neither, a change affects every value of the placeholder.
type Binding struct {
	Column string
	// Capture is an index into Pattern.Captures, or -1.
	Capture int
}

func (b Binding) isBound() bool { return b.Column != "" || b.Capture >= 0 }

// Shard is a table that a dependency's pattern matches, with the values of the pattern's captures.
type Shard struct {
	*schema.Table
	Captures []string
}

// chooseBinding returns a placeholder's binding. It prefers a capture to a column of the same name. A
// placeholder named after a capture needs no entry in bind.
func chooseBinding(placeholder string, bind map[string]string, captures []string) Binding {
	source, explicit := bind[placeholder]
	if !explicit {
		return Binding{Capture: slices.Index(captures, placeholder)}
	}
	if capture := slices.Index(captures, strings.Trim(source, "{}")); capture >= 0 {
		return Binding{Capture: capture}
	}
	return Binding{Column: source, Capture: -1}
}

// findShards sets d.shards to the tables that match d.Pattern.
func (d *Dependency) findShards(tables map[schema.Name]*schema.Table) {
	_, exact := d.Pattern.ExactName()
	for _, table := range tables {
		// A view's rows never appear in the binlog, so a glob skips views.
		if captures, ok := d.Pattern.Match(table.Name); ok && (exact || !table.View) {
			d.shards = append(d.shards, Shard{table, captures})
		}
	}
	slices.SortFunc(d.shards, func(a, b Shard) int { return a.Name.Compare(b.Name) })
}

// matchesShard reports whether the captures in a key's values equal those of s.
func (d *Dependency) matchesShard(s Shard, values []string) bool {
	for i, b := range d.Bind {
		if b.Capture >= 0 && values[i] != s.Captures[b.Capture] {
			return false
		}
	}
	return true
}

// FillCaptures sets the entries of values that are bound to captures, and returns their mask.
func (d *Dependency) FillCaptures(values, captures []string) (bound keys.Mask) {
	for i, b := range d.Bind {
		if b.Capture >= 0 {
			values[i], bound = captures[b.Capture], bound|1<<i
		}
	}
	return bound
}

var wildcards = regexp.MustCompile(`\{[^}]*\}|[*\\]`)

// buildLikePattern returns LIKE patterns that match at least the dependency's tables.
func (d *Dependency) buildLikePattern() schema.Name {
	parts := strings.Split(wildcards.ReplaceAllString(d.Pattern.String(), "%"), ".")
	if len(parts) != 2 {
		return schema.Name{Schema: "%", Table: "%"}
	}
	return schema.Name{Schema: parts[0], Table: parts[1]}
}

// buildCaptureScope returns a scope that maps the pattern's captures to values.
func (d *Dependency) buildCaptureScope(values []string) sqlexec.Scope {
	return func(name string) (*schema.Column, string) {
		return anyText, values[slices.Index(d.Pattern.Captures(), name)]
	}
}
