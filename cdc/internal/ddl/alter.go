package ddl

import (
	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/schema"
)

// severity is the effect of an ALTER TABLE clause on its table, in increasing order.
type severity uint8

const (
	noEffect severity = iota
	movesRows
	changesColumns
	// dropsCascade is more severe than changesColumns, because a lagging reader has already handled parent rows
	// without knowing that they cascaded.
	dropsCascade
)

func (c *classifier) parseAlter() {
	c.skipViewOptions()
	c.Consume("ONLINE")
	ignore := c.Consume("IGNORE")
	switch {
	case c.Consume("TABLE"):
		c.Consume("IF", "EXISTS")
		c.parseAlterTable(c.parseTableName(), ignore)
	case c.ConsumeAny("VIEW", "SEQUENCE"):
		c.Consume("IF", "EXISTS")
		c.recordReplacement(c.parseTableName(), cdc.SchemaChange, "ALTER VIEW or SEQUENCE")
	case c.IsAt("DATABASE", "SCHEMA"): // only sets defaults for future tables
	case !c.IsAt(rowlessObjects...):
		c.recordUnknown()
	}
}

func (c *classifier) parseAlterTable(table schema.Name, ignore bool) {
	c.recordRedefinition(table)
	c.recordMergedTables()
	c.skipWait()
	maxSeverity := noEffect
	if ignore { // IGNORE drops the rows that violate a new unique key
		maxSeverity = movesRows
	}
	for more := true; more; more = c.Consume(",") {
		maxSeverity = max(maxSeverity, c.parseClause())
		c.skipTo(",")
	}
	switch {
	case c.Ambiguous:
		c.addChange(cdc.InvalidateCascading, table, cdc.SchemaChange, "an ALTER TABLE that can be read in more than one way")
	case maxSeverity == dropsCascade:
		c.addChange(cdc.InvalidateCascading, table, cdc.SchemaChange, "ALTER TABLE dropped a foreign key or constraint")
	case maxSeverity == changesColumns:
		c.addChange(cdc.InvalidateScope, table, cdc.SchemaChange, "ALTER TABLE")
	case maxSeverity == movesRows:
		c.addChange(cdc.InvalidateScope, table, cdc.Truncate, "ALTER TABLE moved or removed rows")
	}
}

// parseClause parses the start of one clause, and reports any other table that it names.
func (c *classifier) parseClause() severity {
	switch {
	case c.Consume("ADD"):
		return c.parseAddClause()
	case c.Consume("DROP"):
		return c.parseDropClause()
	case c.Consume("RENAME"):
		return c.parseRenameClause()
	case c.Consume("ALTER"): // a default or an index's visibility has no effect, but a column's visibility changes SELECT *
		if c.IsAt("INDEX", "KEY", "CHECK", "CONSTRAINT") || !c.skipTo("VISIBLE", "INVISIBLE", ",") || c.IsAt(",") {
			return noEffect
		}
		return changesColumns
	case c.IsAt("EXCHANGE"), c.Consume("CONVERT", "PARTITION"), c.Consume("CONVERT") && c.IsAt("TABLE"):
		c.skipTo("TABLE")
		c.Advance()
		c.recordReplacement(c.parseTableName(), cdc.Truncate, "ALTER TABLE exchanged a partition")
		return movesRows
	case c.IsAt("TRUNCATE", "DISCARD", "IMPORT", "REPAIR"):
		return c.skipPartitionList(movesRows)
	case c.IsAt("REORGANIZE"):
		return c.parseReorganize()
	case c.IsAt("ANALYZE", "CHECK", "OPTIMIZE", "REBUILD", "COALESCE"):
		return c.skipPartitionList(noEffect)
	}
	return c.parseTableOptions()
}

// skipPartitionList consumes a clause that is always the last, and whose commas separate partitions. It returns result.
func (c *classifier) skipPartitionList(result severity) severity {
	c.skipTo()
	return result
}

// parseReorganize returns noEffect for RANGE partitions, which cannot shrink. A LIST partition can, and the
// server then silently drops the rows that match no partition.
func (c *classifier) parseReorganize() severity {
	for ; !c.IsDone(); c.Advance() {
		if c.Consume("VALUES", "LESS") {
			return c.skipPartitionList(noEffect)
		}
	}
	return movesRows
}

func (c *classifier) parseAddClause() severity {
	if c.Consume("CONSTRAINT") {
		c.skipTo("PRIMARY", "UNIQUE", "FOREIGN", "CHECK")
	}
	// ADD PRIMARY KEY is excluded, because outside strict mode it converts NULLs to zeros.
	if c.IsAt("INDEX", "KEY", "UNIQUE", "FULLTEXT", "SPATIAL", "FOREIGN", "CHECK", "PARTITION") || c.Consume("VECTOR", "INDEX") {
		return noEffect
	}
	return changesColumns
}

func (c *classifier) parseDropClause() severity {
	switch {
	case c.IsAt("INDEX", "KEY", "CHECK", "PRIMARY"):
		return noEffect
	case c.IsAt("FOREIGN", "CONSTRAINT"):
		return dropsCascade
	case c.IsAt("PARTITION"):
		return c.skipPartitionList(movesRows)
	}
	return changesColumns
}

func (c *classifier) parseRenameClause() severity {
	switch {
	case c.IsAt("INDEX", "KEY"):
		return noEffect
	case c.IsAt("COLUMN"):
		return changesColumns
	}
	c.ConsumeAny("TO", "AS", "=")
	c.recordReplacement(c.parseTableName(), cdc.Truncate, "ALTER TABLE renamed a table")
	return movesRows
}

// parseTableOptions parses table options, which need no commas between them.
func (c *classifier) parseTableOptions() severity {
	for !c.IsDone() && !c.IsAt(",", ";") {
		c.Consume("DEFAULT")
		switch {
		case c.Consume("FORCE"), c.Consume("ENABLE", "KEYS"), c.Consume("DISABLE", "KEYS"), c.Consume("REMOVE", "PARTITIONING"),
			c.Consume("WITH", "VALIDATION"), c.Consume("WITHOUT", "VALIDATION"):
		case c.Consume("PARTITION", "BY"):
			return c.skipPartitionList(noEffect)
		case c.Consume("ENGINE"):
			c.Consume("=")
			if !c.ConsumeAny("InnoDB") { // BLACKHOLE, for example, discards the rows
				return changesColumns
			}
		case c.Consume("CHARACTER", "SET"), c.ConsumeAny("ALGORITHM", "LOCK", "COMMENT", "AUTO_INCREMENT", "CHARSET", "COLLATE",
			"ROW_FORMAT", "KEY_BLOCK_SIZE", "STATS_PERSISTENT", "STATS_AUTO_RECALC", "STATS_SAMPLE_PAGES", "COMPRESSION",
			"ENCRYPTION", "ENCRYPTED", "PAGE_COMPRESSED", "TABLESPACE", "MAX_ROWS", "MIN_ROWS", "AVG_ROW_LENGTH",
			"PACK_KEYS", "CHECKSUM", "DELAY_KEY_WRITE", "AUTOEXTEND_SIZE"):
			c.Consume("=")
			c.Advance()
		default:
			return changesColumns
		}
	}
	return noEffect
}
