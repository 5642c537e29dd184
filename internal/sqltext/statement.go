package sqltext

import (
	"errors"
	"slices"
	"strings"
)

// Statement is SQL from the config, with :parameters and {captures} in it.
type Statement struct {
	Tokens   []Token
	Params   []string // distinct, in order
	Captures []string
}

// ParseStatement tokenizes one SQL statement, and collects its parameters and captures.
func ParseStatement(sql string) (*Statement, error) {
	tokens, err := Scan(sql)
	if err != nil {
		return nil, err
	}
	for len(tokens) > 0 && (tokens[len(tokens)-1].Kind == Blank || tokens[len(tokens)-1].Is(";")) {
		tokens = tokens[:len(tokens)-1]
	}
	s := &Statement{Tokens: tokens}
	for _, token := range tokens {
		switch {
		case token.Is("?"):
			return nil, errors.New("write parameters as :name, not as ?")
		case token.Is(";"):
			return nil, errors.New("only one statement is allowed")
		case token.Kind == Param:
			s.Params = appendDistinct(s.Params, token.Text[1:])
		case token.IsName():
			for _, capture := range CaptureRegexp.FindAllString(token.Text, -1) {
				s.Captures = appendDistinct(s.Captures, strings.Trim(capture, "{}"))
			}
		}
	}
	return s, nil
}

func appendDistinct(names []string, name string) []string {
	if slices.Contains(names, name) {
		return names
	}
	return append(names, name)
}

// HasLimit reports whether a LIMIT or FETCH applies to the whole of a query.
func HasLimit(tokens []Token) bool {
	depth := 0
	for _, token := range tokens {
		switch {
		case token.Is("("):
			depth++
		case token.Is(")"):
			depth--
		case depth == 0 && (token.Is("LIMIT") || token.Is("FETCH")):
			return true
		}
	}
	return false
}

// QuoteName returns an identifier in backticks.
func QuoteName(identifier string) string {
	return "`" + strings.ReplaceAll(identifier, "`", "``") + "`"
}

// AppendSubstituted appends tokens to sql. It replaces each :parameter with the SQL that
// getMarker returns, and each {capture} with the text that getCapture returns. A name
// that contains a capture is quoted, so the capture's text cannot inject SQL.
func AppendSubstituted(sql []byte, tokens []Token, getMarker, getCapture func(name string) string) []byte {
	for _, token := range tokens {
		text := token.Text
		switch {
		case token.Kind == Param:
			text = getMarker(text[1:])
		case token.IsName() && strings.Contains(text, "{") && CaptureRegexp.MatchString(text):
			text = QuoteName(CaptureRegexp.ReplaceAllStringFunc(token.Unquoted(), func(capture string) string {
				return getCapture(strings.Trim(capture, "{}"))
			}))
		}
		sql = append(sql, text...)
	}
	return sql
}
