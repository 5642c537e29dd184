package sqlexec

import (
	"slices"

	"github.com/freshet-cache/freshet/internal/schema"
	"github.com/freshet-cache/freshet/internal/sqltext"
)

// Command is SQL with its arguments.
type Command struct {
	SQL  []byte
	Args []any
}

// Append appends SQL text.
func (c *Command) Append(sql ...string) *Command {
	for _, part := range sql {
		c.SQL = append(c.SQL, part...)
	}
	return c
}

// Wrap returns a new command with SQL before and after that of c.
func (c *Command) Wrap(before, after string) *Command {
	return &Command{SQL: slices.Concat([]byte(before), c.SQL, []byte(after)), Args: c.Args}
}

// AppendArg appends a marker, with keyText as its argument. If column is nil, it appends NULL.
func (c *Command) AppendArg(column *schema.Column, keyText string) *Command {
	return c.Append(c.addArg(column, keyText))
}

// addArg adds keyText as an argument, and returns its marker.
func (c *Command) addArg(column *schema.Column, keyText string) string {
	if column == nil {
		return "NULL"
	}
	c.Args = append(c.Args, column.BuildArg(keyText))
	return column.ArgMarker()
}

// Scope returns the type and key text of a statement's parameter or capture.
type Scope func(name string) (*schema.Column, string)

// AppendStatement appends s, with its parameters bound and its captures substituted.
// A capture's value must come from the name of an existing table, and is quoted anyway.
func (c *Command) AppendStatement(s *sqltext.Statement, params, captures Scope) *Command {
	c.SQL = sqltext.AppendSubstituted(c.SQL, s.Tokens,
		func(name string) string { return c.addArg(params(name)) },
		func(name string) string { _, text := captures(name); return text })
	return c
}
