// Package ddl determines what a logged statement may have done to tables.
//
// It parses only enough of a statement to find its targets, so it needs no grammar for either server's
// dialect. It recognizes the forms that have no effect on rows or columns, and invalidates for all others.
// Results contain no text from the statement except names.
package ddl

import (
	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/schema"
)

// Effect is what a statement may have done. The zero value means no effect.
type Effect struct {
	// Changes holds an InvalidateCascading or InvalidateScope for each scope whose rows or columns may have changed.
	Changes []cdc.Change
	// NeedsReload means that the definitions of tables, keys and views must be reread if any of Scopes includes a
	// watched table.
	NeedsReload bool
	// Scopes holds every scope that the statement affected, as in [cdc.Invalidation].
	Scopes []schema.Name
}

// Classify returns the effect of one statement that a server ran and logged. Names keep the statement's letter
// case.
//
// A write that is logged as a statement invalidates everything, with reason [cdc.Statement]. Its triggers,
// stored functions and views can write any table, and an account that can only SELECT cannot list them.
func Classify(defaultSchema, sql string) Effect {
	c := classifier{lexer: newLexer(defaultSchema, sql)}
	c.parseStatement()
	return c.Effect
}

type classifier struct {
	*lexer
	Effect
}

// rowlessObjects are the kinds of object that hold no rows.
var rowlessObjects = []string{
	"USER", "ROLE", "TRIGGER", "PROCEDURE", "FUNCTION", "AGGREGATE", "EVENT", "PACKAGE", "SERVER", "LIBRARY",
	"TABLESPACE", "UNDO", "LOGFILE", "RESOURCE", "SPATIAL", "INSTANCE", "TEMPORARY",
}

func (c *classifier) parseStatement() {
	for c.Consume("SET", "STATEMENT") {
		c.skipTo("FOR")
		c.Advance()
	}
	switch {
	case c.IsDone():
	case c.Consume("CREATE"):
		c.parseCreate()
	case c.Consume("ALTER"):
		c.parseAlter()
	case c.Consume("DROP"):
		c.parseDrop()
	case c.Consume("RENAME"):
		c.parseRename()
	case c.Consume("TRUNCATE"):
		c.Consume("TABLE")
		c.addChange(cdc.InvalidateScope, c.parseTableName(), cdc.Truncate, "TRUNCATE TABLE")
	case c.Consume("REPAIR"):
		c.skipTo("TABLE", "TABLES", "VIEW")
		c.Advance()
		for _, table := range c.parseTableList() { // a repair drops the rows that it cannot read
			c.addChange(cdc.InvalidateScope, table, cdc.Truncate, "REPAIR TABLE")
		}
	case c.Consume("ANALYZE"):
		if !c.IsAt("TABLE", "TABLES", "LOCAL", "NO_WRITE_TO_BINLOG") { // MariaDB's ANALYZE UPDATE runs the update
			c.recordWrite()
		}
	case c.IsAt("BEGIN", "START", "COMMIT", "ROLLBACK", "SAVEPOINT", "RELEASE", "XA", "GRANT", "REVOKE", "FLUSH",
		"OPTIMIZE", "INSTALL", "UNINSTALL", "USE"):
	case c.Consume("SET"):
		if !c.IsAt("PASSWORD", "DEFAULT", "ROLE") {
			c.recordWrite()
		}
	case c.IsAt("INSERT", "UPDATE", "DELETE", "REPLACE", "LOAD", "WITH", "SELECT", "DO", "CALL", "("):
		c.recordWrite()
	default:
		c.recordUnknown()
	}
}

func (c *classifier) parseCreate() {
	replace := c.Consume("OR", "REPLACE")
	c.skipViewOptions()
	switch {
	case c.ConsumeAny("TABLE", "SEQUENCE"):
		c.Consume("IF", "NOT", "EXISTS")
		table := c.parseTableName()
		c.recordRedefinition(table)
		c.recordMergedTables()
		if replace {
			c.addChange(cdc.InvalidateScope, table, cdc.Truncate, "CREATE OR REPLACE TABLE")
		}
		if c.hasQuery() {
			c.recordWrite()
		}
	case c.Consume("VIEW"):
		c.Consume("IF", "NOT", "EXISTS")
		c.recordReplacement(c.parseTableName(), cdc.SchemaChange, "CREATE VIEW")
	case c.ConsumeAny("DATABASE", "SCHEMA"):
		if replace {
			c.recordReplacement(schema.Name{Schema: c.parseIdentifier()}, cdc.Truncate, "CREATE OR REPLACE DATABASE")
		}
	case c.IsAt("INDEX", "UNIQUE", "FULLTEXT", "VECTOR"), c.Consume("SPATIAL", "INDEX"):
		c.parseIndexTarget()
	case c.Consume("TEMPORARY"):
		if c.hasQuery() {
			c.recordWrite()
		}
	case !c.IsAt(rowlessObjects...):
		c.recordUnknown()
	}
}

// recordMergedTables looks ahead for a MERGE table's UNION option, which makes the tables that it lists
// writable under another name.
func (c *classifier) recordMergedTables() {
	if ahead := *c.lexer; ahead.skipTo("UNION") && (ahead.Consume("UNION", "=") || ahead.Consume("UNION", "(")) {
		c.recordRedefinition(schema.Name{})
	}
}

// hasQuery reports whether the rest of a CREATE TABLE fills the table from a query. With binlog_format=ROW,
// the server logs only the definition, followed by row events.
func (c *classifier) hasQuery() bool {
	for !c.IsDone() {
		switch {
		case c.IsAt("SELECT", "TABLE"):
			return true
		case c.Consume("VALUES"):
			if !c.IsAt("LESS", "IN") { // VALUES LESS THAN and VALUES IN define a partition
				return true
			}
		default:
			c.Advance()
		}
	}
	return false
}

// skipViewOptions consumes the options that may precede VIEW, TRIGGER, EVENT or a routine.
func (c *classifier) skipViewOptions() {
	if c.IsAt("ALGORITHM", "DEFINER", "SQL", "JSON") {
		c.skipTo("VIEW", "TRIGGER", "EVENT", "PROCEDURE", "FUNCTION", "PACKAGE")
	}
}

func (c *classifier) parseIndexTarget() {
	c.skipTo("ON")
	c.Advance()
	c.recordRedefinition(c.parseTableName())
}

func (c *classifier) parseDrop() {
	switch {
	case c.ConsumeAny("TABLE", "TABLES", "VIEW", "SEQUENCE"):
		c.Consume("IF", "EXISTS")
		for _, table := range c.parseTableList() {
			c.recordReplacement(table, cdc.Truncate, "DROP")
		}
	case c.ConsumeAny("DATABASE", "SCHEMA"):
		c.Consume("IF", "EXISTS")
		c.recordReplacement(schema.Name{Schema: c.parseIdentifier()}, cdc.Truncate, "DROP DATABASE")
	case c.IsAt("INDEX"):
		c.parseIndexTarget()
	case !c.IsAt(rowlessObjects...):
		c.recordUnknown()
	}
}

func (c *classifier) parseRename() {
	if c.IsAt("USER") {
		return
	}
	if !c.ConsumeAny("TABLE", "TABLES") {
		c.recordUnknown()
		return
	}
	c.Consume("IF", "EXISTS")
	for more := true; more; more = c.Consume(",") {
		c.recordReplacement(c.parseTableName(), cdc.Truncate, "RENAME TABLE")
		c.skipWait()
		if !c.Consume("TO") {
			c.recordUnknown()
			return
		}
		c.recordReplacement(c.parseTableName(), cdc.Truncate, "RENAME TABLE")
	}
}

func (c *classifier) parseTableList() []schema.Name {
	tables := []schema.Name{c.parseTableName()}
	for c.Consume(",") {
		tables = append(tables, c.parseTableName())
	}
	return tables
}

func (c *classifier) recordWrite() {
	c.addChange(cdc.InvalidateCascading, schema.Name{}, cdc.Statement, "a write was logged as a statement; set binlog_format=ROW in its session")
}

func (c *classifier) recordUnknown() {
	c.NeedsReload = true
	c.addChange(cdc.InvalidateCascading, schema.Name{}, cdc.SchemaChange, "a statement of an unknown kind")
}

// recordRedefinition records a change to a definition that affects neither rows nor columns.
func (c *classifier) recordRedefinition(scope schema.Name) {
	c.NeedsReload = true
	c.addScope(scope)
}

// recordReplacement records that all rows and columns of scope may have changed.
func (c *classifier) recordReplacement(scope schema.Name, reason cdc.Reason, detail string) {
	c.NeedsReload = true
	c.addChange(cdc.InvalidateScope, scope, reason, detail)
}

func (c *classifier) addChange(op cdc.Op, scope schema.Name, reason cdc.Reason, detail string) {
	c.addScope(scope)
	c.Changes = append(c.Changes, cdc.Change{Op: op, Invalidation: &cdc.Invalidation{Scope: scope, Reason: reason, Detail: detail}})
}

func (c *classifier) addScope(scope schema.Name) {
	if n := len(c.Scopes); n == 0 || c.Scopes[n-1] != scope {
		c.Scopes = append(c.Scopes, scope)
	}
}
