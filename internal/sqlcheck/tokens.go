package sqlcheck

import (
	"errors"
	"slices"
	"strings"

	"github.com/freshet-cache/freshet/internal/schema"
	"github.com/freshet-cache/freshet/internal/sqltext"
)

// selectTokens is a SELECT without its comments. A name that contains a {capture} is quoted, so that the
// parser accepts it.
type selectTokens []sqltext.Token

// scanSelect tokenizes sql. It rejects anything but a single read-only SELECT.
func scanSelect(sql string, ansiQuotes bool) (selectTokens, error) {
	tokens, err := sqltext.Scan(sql)
	if err != nil {
		return nil, err
	}
	for i, t := range tokens {
		switch {
		case strings.HasPrefix(t.Text, "/*!"), strings.HasPrefix(t.Text, "/*M!"):
			return nil, errors.New("it has a /*! comment, which some servers run and others skip; write the SQL without it")
		case t.Kind == sqltext.Blank:
			tokens[i].Text = " "
		case t.Kind == sqltext.Word && sqltext.CaptureRegexp.MatchString(t.Text), ansiQuotes && t.Text[0] == '"':
			tokens[i] = sqltext.Token{Kind: sqltext.Name, Text: schema.Quote(t.Unquoted())}
		}
	}

	words := sqltext.WithoutBlanks(tokens)
	ok := len(words) > 0 && isAny(words[0], "SELECT", "WITH", "(", "TABLE", "VALUES")
	for i := 1; ok && i < len(words); i++ {
		// These words are reserved, so they can be names only after a dot.
		writes := isAny(words[i], "INTO", "UPDATE", "DELETE") && !words[i-1].Is(".")
		ok = !writes && (!words[i-1].Is(";") || words[i].Is(";"))
	}
	if !ok {
		return nil, errors.New("it must be a single SELECT, without INTO or FOR UPDATE")
	}
	return tokens, nil
}

func isAny(t sqltext.Token, texts ...string) bool { return slices.ContainsFunc(texts, t.Is) }

// buildSQL returns the statement with ? for each parameter, and the parameters' names. It substitutes each
// capture that has a value in captures.
func (t selectTokens) buildSQL(captures map[string]string) (sql string, params []string) {
	getMarker := func(name string) string {
		params = append(params, name)
		return "?"
	}
	getCapture := func(name string) string {
		if value, ok := captures[name]; ok {
			return value
		}
		return "{" + name + "}"
	}
	sql = string(sqltext.AppendSubstituted(nil, t, getMarker, getCapture))
	return sql, params
}

// guessReferences is the fallback for statements that the parser rejects: it lacks JSON_TABLE and some of
// MariaDB's syntax. The result is a superset: every name in a position where a table could be counts as one.
func (t selectTokens) guessReferences() *references {
	refs, words := &references{isGuessed: true}, sqltext.WithoutBlanks(t)
	for i := 1; i < len(words); i++ {
		if !words[i].IsName() || words[i-1].Is(".") {
			continue
		}
		name, rest := schema.Name{Table: words[i].Unquoted()}, words[i+1:]
		if len(rest) > 1 && rest[0].Is(".") && rest[1].IsName() {
			name, rest = schema.Name{Schema: name.Table, Table: rest[1].Unquoted()}, rest[2:]
		}
		if len(rest) > 0 && rest[0].Is("(") {
			refs.calls = append(refs.calls, name)
		} else if isAny(words[i-1], "FROM", "JOIN", "STRAIGHT_JOIN", "TABLE", "OJ", ",", "(") {
			refs.tables = append(refs.tables, &tableReference{name: name, allColumns: true})
		}
	}
	return refs
}

// hasQuotedCall reports whether function is called by a name in backticks. In a view's definition, the
// server prints only stored functions that way.
func (t selectTokens) hasQuotedCall(function string) bool {
	words := sqltext.WithoutBlanks(t)
	for i, word := range words[:len(words)-1] {
		if word.Kind == sqltext.Name && word.Unquoted() == function && words[i+1].Is("(") {
			return true
		}
	}
	return false
}
