package ddl

import (
	"strings"
	"unicode/utf8"

	"github.com/freshet-cache/freshet/internal/schema"
	"github.com/freshet-cache/freshet/internal/sqltext"
)

// lexer is a token cursor that also parses names. Callers copy it to look ahead.
type lexer struct {
	sqltext.Cursor
	defaultSchema string // for unqualified names
}

func newLexer(defaultSchema, sql string) *lexer {
	return &lexer{sqltext.NewCursor(sql), defaultSchema}
}

// isAtName reports whether the current token can be a name. It accepts double quotes, as ANSI_QUOTES does.
func (l *lexer) isAtName() bool { return l.Token.IsName() || strings.HasPrefix(l.Token.Text, `"`) }

// skipTo advances to the first of choices outside parentheses, and reports whether it found one.
func (l *lexer) skipTo(choices ...string) bool {
	for depth := 0; !l.IsDone(); l.Advance() {
		switch {
		case depth <= 0 && l.IsAt(choices...):
			return true
		case l.IsAt("("):
			depth++
		case l.IsAt(")"):
			depth--
		}
	}
	return false
}

// parseIdentifier consumes a name. It returns "" for a name that is not valid UTF-8, which cannot be compared
// with the names that the server reports.
func (l *lexer) parseIdentifier() string {
	if !l.isAtName() {
		return ""
	}
	name := l.Token.Text
	if l.Token.Kind != sqltext.Word { // a backslash in a name is not an escape
		name = strings.ReplaceAll(name[1:len(name)-1], name[:1]+name[:1], name[:1])
	}
	l.Advance()
	if !utf8.ValidString(name) {
		return ""
	}
	return name
}

// parseTableName consumes a table name. If a part is unreadable, the result widens to a schema, or to everything.
func (l *lexer) parseTableName() schema.Name {
	if !l.isAtName() {
		return schema.Name{}
	}
	name := schema.Name{Schema: l.defaultSchema, Table: l.parseIdentifier()}
	if l.Consume(".") {
		name = schema.Name{Schema: name.Table, Table: l.parseIdentifier()}
	}
	if name.Schema == "" {
		return schema.Name{}
	}
	return name
}

// skipWait consumes MariaDB's lock timeout, which may follow a table's name.
func (l *lexer) skipWait() {
	if l.Consume("WAIT") {
		l.Advance()
	}
	l.Consume("NOWAIT")
}
