package loader

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/sqlexec"
)

const cursorVersion = 1

// cursor is the position at which a listing resumes. If it does not match the listing, as after a schema
// change, the listing restarts.
type cursor struct {
	Version int `json:"v"`
	// Table and After identify the last row of a keyset listing. Count is the number of rows so far.
	Table string   `json:"table,omitempty"`
	After []string `json:"after,omitempty"`
	Count int      `json:"count,omitempty"`
	// Listing and Offset are the id of a buffered listing, and a byte offset in its values.
	Listing string `json:"listing,omitempty"`
	Offset  int    `json:"offset,omitempty"`
}

// List returns up to pageSize of the keys that sel selects. after is "", or the value of next from an
// earlier call, possibly in another process. next is "" on the last page. Any page can be short or empty.
func (l *Lister) List(ctx context.Context, c *catalog.Cache, sel config.Warm, after string, pageSize int) (refs []catalog.Ref, next string, err error) {
	c = c.Current()
	if c.Err != nil {
		return nil, "", c.Err
	}
	var from cursor
	if json.Unmarshal([]byte(after), &from) != nil || from.Version != cursorVersion {
		from = cursor{}
	}
	var to *cursor
	if c.Database().Handle == nil {
		return nil, "", sqlexec.ErrNoDatabase
	}
	err = c.Database().WithSession(ctx, c.Database().Handle, false, func(q sqlx.QueryerContext) (err error) {
		if supportsKeyset(c, sel) {
			refs, to, err = listByKeyset(ctx, c, q, sel, from, max(1, pageSize))
		} else {
			refs, to, err = l.listBuffered(ctx, c, q, sel, from, max(1, pageSize))
		}
		return err
	})
	if err != nil {
		return nil, "", fmt.Errorf("listing the keys of %s: %w", c.Name, mysqldb.WithHint(err))
	}
	if to == nil {
		return refs, "", nil
	}
	to.Version = cursorVersion
	text, err := json.Marshal(to)
	return refs, string(text), err
}

// supportsKeyset reports whether sel can use keyset pagination. An order without a limit selects every row,
// so the order can be ignored.
func supportsKeyset(c *catalog.Cache, sel config.Warm) bool {
	return c.ListsTable(sel) && (sel.OrderBy == "" || sel.Limit == 0)
}

// EstimateKeyCount returns roughly how many keys sel selects, or 0 if that is unknown.
func EstimateKeyCount(ctx context.Context, c *catalog.Cache, sel config.Warm) int64 {
	if c.Err != nil || c.Database().Handle == nil {
		return 0
	}
	ctx, cancel := c.Database().WithTimeout(ctx)
	defer cancel()
	var total int64
	switch {
	case c.ListsTable(sel):
		where, err := c.ParseClause(sel.Where)
		if err != nil {
			return 0
		}
		for _, plan := range c.TableSource.Plans {
			total += estimateRowCount(ctx, c, c.AppendFrom(new(sqlexec.Command).Append("SELECT 1"), plan, where))
		}
	case sel.Query != "":
		if query, err := catalog.ParseListingQuery(sel.Query); err == nil {
			total = estimateRowCount(ctx, c, query)
		}
	case len(c.Template.Placeholders()) == 0:
		total = 1
	}
	total += int64(len(sel.Params))
	if sel.Limit > 0 {
		return min(total, int64(sel.Limit))
	}
	return total
}

// estimateRowCount returns the optimizer's row estimate for the first table of query.
func estimateRowCount(ctx context.Context, c *catalog.Cache, query *sqlexec.Command) int64 {
	plan := make(map[string]any)
	if c.Database().Handle.QueryRowxContext(ctx, "EXPLAIN FORMAT=TRADITIONAL "+string(query.SQL), query.Args...).MapScan(plan) != nil {
		return 0
	}
	if text, ok := plan["rows"].([]byte); ok {
		rows, _ := strconv.ParseInt(string(text), 10, 64)
		return rows
	}
	rows, _ := plan["rows"].(int64)
	return rows
}
