package sqltext

import (
	"slices"
	"strings"
)

// Cursor reads a statement one token at a time, so that a huge INSERT costs no more
// than its first word. Copy a Cursor to look ahead.
type Cursor struct {
	// Token is the current token.
	Token Token
	// Ambiguous is set once the tokens may differ from the server's: after an unclosed
	// quote, or a backslash whose meaning depends on sql_mode and the charset.
	Ambiguous bool

	rest string
}

// NewCursor returns a cursor at the first token of sql.
func NewCursor(sql string) Cursor {
	c := Cursor{rest: sql}
	c.Advance()
	return c
}

// Advance moves to the next token, skipping white space and comments. The body of a
// versioned comment counts as code: in the binlog, the server removes the version
// marker from those that it did not execute.
func (c *Cursor) Advance() {
	c.Token = Token{}
	for c.Token.Kind == Blank && c.rest != "" {
		switch s := c.rest; {
		case strings.HasPrefix(s, "/*!"), strings.HasPrefix(s, "/*M!"):
			_, code, _ := strings.Cut(s, "!")
			c.rest = strings.TrimLeft(code, "0123456789")
		case strings.HasPrefix(s, "*/"):
			c.rest = s[2:]
		default:
			token, closed := ScanFirst(s)
			c.Token, c.rest = token, s[len(token.Text):]
			if !closed {
				c.rest, c.Ambiguous = "", true
			}
		}
	}
	if text := c.Token.Text; c.Token.Kind == String && strings.Contains(text, `\`+text[:1]) {
		c.Ambiguous = true
	}
}

// IsDone reports whether no token is left.
func (c *Cursor) IsDone() bool { return c.Token.Kind == Blank }

// IsAt reports whether the current token is one of these keywords or symbols.
func (c *Cursor) IsAt(choices ...string) bool { return slices.ContainsFunc(choices, c.Token.Is) }

// ConsumeAny consumes the current token if it is one of choices.
func (c *Cursor) ConsumeAny(choices ...string) bool {
	found := c.IsAt(choices...)
	if found {
		c.Advance()
	}
	return found
}

// Consume consumes all the tokens of sequence in order, or none of them.
func (c *Cursor) Consume(sequence ...string) bool {
	ahead := *c
	for _, text := range sequence {
		if !ahead.ConsumeAny(text) {
			return false
		}
	}
	*c = ahead
	return true
}

// SkipPast consumes everything up to and including sequence, and reports whether it occurred.
func (c *Cursor) SkipPast(sequence ...string) bool {
	for ; !c.IsDone(); c.Advance() {
		if c.Consume(sequence...) {
			return true
		}
	}
	return false
}
