package keys

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/freshet-cache/freshet/internal/schema"
)

const maxTablePatternLength = 512

// TablePattern matches one table or a set of sharded tables. In a pattern, * matches any text, and
// {name} matches and captures non-empty text.
type TablePattern struct {
	name          schema.Name // as written, without backticks
	schema, table *regexp.Regexp
	captures      []string
	glob          bool
}

// tableTokenRegexp splits a pattern into quoted text, captures and single characters.
var tableTokenRegexp = regexp.MustCompile("(?s)`(?:[^`]|``)*`|\\{[^{}]*\\}|.")

// ParseTable parses "table" or "schema.table". Text between backticks is literal.
func ParseTable(text, defaultSchema string) (*TablePattern, error) {
	if len(text) > maxTablePatternLength || !utf8.ValidString(text+defaultSchema) {
		return nil, fmt.Errorf("a table name must be UTF-8 text of at most %d bytes", maxTablePatternLength)
	}
	tokens := tableTokenRegexp.FindAllString(text, -1)
	dot := slices.Index(tokens, ".")
	schemaTokens, tableTokens := tokens[:max(dot, 0)], tokens[dot+1:]
	if dot < 0 {
		if defaultSchema == "" {
			return nil, fmt.Errorf("table %q has no schema: write it as schema.table, or name a database in mysql.dsn", text)
		}
		schemaTokens = []string{schema.Quote(defaultSchema)}
	}

	p := &TablePattern{}
	var err error
	if p.name.Schema, p.schema, err = p.compile(schemaTokens); err == nil {
		p.name.Table, p.table, err = p.compile(tableTokens)
	}
	if err != nil {
		return nil, fmt.Errorf("table %q: %w", text, err)
	}
	return p, nil
}

// compile converts the tokens of the schema part or the table part to a regular expression. It also
// returns their text without backticks.
func (p *TablePattern) compile(tokens []string) (text string, re *regexp.Regexp, err error) {
	var source string
	for _, token := range tokens {
		switch {
		case token == "*":
			p.glob = true
			source += ".*"
		case len(token) == 1 && strings.Contains(".`{},", token):
			return "", nil, fmt.Errorf("unexpected %s; write one table or schema.table, and put names with special characters in backticks", token)
		case token[0] == '{':
			name := strings.TrimSpace(token[1 : len(token)-1])
			if !isIdentifier(name) {
				return "", nil, fmt.Errorf("%s is not a capture: use letters, digits and _", token)
			}
			if slices.Contains(p.captures, name) {
				return "", nil, fmt.Errorf("%s is captured twice; write * for one of them", token)
			}
			p.captures = append(p.captures, name)
			source += "(.+?)"
		case token[0] == '`':
			token = strings.ReplaceAll(token[1:len(token)-1], "``", "`")
			fallthrough
		default:
			source += regexp.QuoteMeta(token)
		}
		text += token
	}
	if text == "" {
		return "", nil, errors.New("a name is missing; write table or schema.table")
	}
	re, err = regexp.Compile(`(?s)\A` + source + `\z`)
	return text, re, err
}

// Captures returns the names of the captures, in order. The caller must not modify them.
func (p *TablePattern) Captures() []string { return p.captures }

// Match reports whether the pattern matches the table name, and returns the captured texts. If the
// match is ambiguous, the earlier capture gets the shorter text.
func (p *TablePattern) Match(name schema.Name) (captures []string, ok bool) {
	inSchema, inTable := p.schema.FindStringSubmatch(name.Schema), p.table.FindStringSubmatch(name.Table)
	if inSchema == nil || inTable == nil {
		return nil, false
	}
	return slices.Concat(inSchema[1:], inTable[1:]), true
}

// MatchSchema reports whether the schema part of the pattern matches name. It returns the texts
// captured from name, which correspond to the first entries of Captures.
func (p *TablePattern) MatchSchema(name string) (captures []string, ok bool) {
	found := p.schema.FindStringSubmatch(name)
	if found == nil {
		return nil, false
	}
	return found[1:], true
}

// ExactName returns the table's name if the pattern has no * and no capture.
func (p *TablePattern) ExactName() (schema.Name, bool) {
	if p.glob || len(p.captures) > 0 {
		return schema.Name{}, false
	}
	return p.name, true
}

// HasGlob reports whether the pattern has a *.
func (p *TablePattern) HasGlob() bool { return p.glob }

// FoldCase returns a copy that matches names in any letter case, as a server
// with lower_case_table_names does.
func (p *TablePattern) FoldCase() *TablePattern {
	folded := *p
	folded.schema = regexp.MustCompile("(?i)" + p.schema.String())
	folded.table = regexp.MustCompile("(?i)" + p.table.String())
	return &folded
}

// String returns the pattern as schema.table.
func (p *TablePattern) String() string { return p.name.String() }
