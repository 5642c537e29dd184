// Package sqltext splits SQL into tokens without parsing it. That suffices to find and substitute parameters
// and names, without mistaking quoted text or a comment for one.
package sqltext

import (
	"errors"
	"regexp"
	"slices"
	"strings"
)

// CaptureRegexp matches a {capture} in a name.
var CaptureRegexp = regexp.MustCompile(`\{[A-Za-z_][A-Za-z0-9_]*\}`)

// Kind is the kind of a Token.
type Kind uint8

// The kinds of token.
const (
	Blank  Kind = iota // white space or a comment
	Word               // a keyword, number or bare name, which may hold {captures}
	Name               // `quoted`
	String             // 'quoted' or "quoted"
	Param              // :name
	Symbol             // any other byte
)

// Token is a substring of a statement.
type Token struct {
	Kind Kind
	Text string
}

// Is reports whether the token is the given keyword or symbol.
func (t Token) Is(text string) bool {
	return (t.Kind == Word || t.Kind == Symbol) && strings.EqualFold(t.Text, text)
}

// IsName reports whether the token may name a table, column or function.
func (t Token) IsName() bool { return t.Kind == Word || t.Kind == Name }

// Unquoted returns the token's text without its quotes and escapes.
func (t Token) Unquoted() string {
	if t.Kind != Name && t.Kind != String {
		return t.Text
	}
	quote, body := t.Text[0], t.Text[1:len(t.Text)-1]
	out := make([]byte, 0, len(body))
	for i := 0; i < len(body); i++ {
		b := body[i]
		switch {
		case b == quote:
			i++
		case b == '\\' && t.Kind == String:
			i++
			b = body[i]
			if index := strings.IndexByte("0bnrtZ", b); index >= 0 {
				b = "\x00\b\n\r\t\x1a"[index]
			}
		}
		out = append(out, b)
	}
	return string(out)
}

// Scan returns tokens whose texts concatenate to sql.
func Scan(sql string) ([]Token, error) {
	var tokens []Token
	for sql != "" {
		token, closed := ScanFirst(sql)
		if !closed {
			return nil, errors.New("a quote or comment is never closed")
		}
		tokens, sql = append(tokens, token), sql[len(token.Text):]
	}
	return tokens, nil
}

// ScanFirst returns the first token of sql, which must not be empty. It returns false if that is an unclosed
// quote or comment.
func ScanFirst(sql string) (Token, bool) {
	kind, n := measureToken(sql)
	if n < 0 {
		return Token{}, false
	}
	return Token{kind, sql[:n]}, true
}

// WithoutBlanks returns a copy of tokens that has no white space or comments.
func WithoutBlanks(tokens []Token) []Token {
	return slices.DeleteFunc(slices.Clone(tokens), func(t Token) bool { return t.Kind == Blank })
}

// measureToken returns the kind and length of the first token of s. The length is -1 if the token is
// unclosed.
func measureToken(s string) (Kind, int) {
	switch b := s[0]; {
	case b <= ' ':
		return Blank, 1
	case b == '#', strings.HasPrefix(s, "--") && (len(s) == 2 || s[2] <= ' '):
		line, _, _ := strings.Cut(s, "\n")
		return Blank, len(line)
	case strings.HasPrefix(s, "/*"):
		if end := strings.Index(s[2:], "*/"); end >= 0 {
			return Blank, end + len("/**/")
		}
		return Blank, -1
	case b == '`':
		return Name, measureQuoted(s)
	case b == '\'', b == '"':
		return String, measureQuoted(s)
	case b == ':' && measureName(s[1:]) > 0:
		return Param, 1 + measureName(s[1:])
	}
	if n := measureWord(s); n > 0 {
		return Word, n
	}
	return Symbol, 1
}

func measureQuoted(s string) int {
	quote := s[0]
	for i := 1; i < len(s); i++ {
		switch {
		case s[i] == '\\' && quote != '`':
			i++
		case s[i] != quote:
		case i+1 < len(s) && s[i+1] == quote:
			i++
		default:
			return i + 1
		}
	}
	return -1
}

func measureWord(s string) (n int) {
	for n < len(s) {
		step := max(measureName(s[n:]), measureCapture(s[n:]))
		if step == 0 {
			break
		}
		n += step
	}
	return n
}

func measureCapture(s string) int {
	if s[0] != '{' {
		return 0
	}
	if n := measureName(s[1:]); n > 0 && strings.HasPrefix(s[1+n:], "}") {
		return n + len("{}")
	}
	return 0
}

func measureName(s string) int {
	for i := range len(s) {
		b := s[i]
		letter := 'a' <= b|0x20 && b|0x20 <= 'z' || b >= 0x80
		if !letter && (b < '0' || b > '9') && b != '_' && b != '$' {
			return i
		}
	}
	return len(s)
}
