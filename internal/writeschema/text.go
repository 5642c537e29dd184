package writeschema

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/mutation"
	"github.com/freshet-cache/freshet/internal/schema"
)

// serverCheckTimeout limits how long a write waits for CheckOnServer while MySQL is down.
const serverCheckTimeout = 2 * time.Second

// hasByteLimit reports whether the column is a TEXT, whose capacity is in bytes.
func hasByteLimit(c *schema.Column) bool { return strings.HasSuffix(c.DataType, "text") }

func newCharsetError(c *schema.Column) error {
	return errors.New("has the character set " + c.Charset + ", which lacks a character of the value")
}

// checkRepertoire returns an error if a UTF-8 column cannot hold text. For other
// character sets, see CheckOnServer.
func checkRepertoire(c *schema.Column, text string) error {
	switch {
	case !strings.HasPrefix(c.Charset, "utf8"):
		return nil
	case c.Charset != "utf8mb4" && strings.ContainsFunc(text, func(r rune) bool { return r > 0xffff }):
		return newCharsetError(c)
	case hasByteLimit(c) && len(text) > getTextBytes(c):
		return fmt.Errorf("must be at most %d bytes long", getTextBytes(c))
	}
	return nil
}

// CheckOnServer returns a *ValueError if e sets an invalid value that only the server can validate:
// non-ASCII text in a character set other than UTF-8, or a TIMESTAMP after 2038. Each such value costs a
// query. If the query fails, validation is left to the flush.
func (w *Table) CheckOnServer(ctx context.Context, e mutation.Edit) error {
	for _, op := range e {
		if op.Kind != mutation.Set {
			continue
		}
		var check func(context.Context, sqlx.QueryerContext, *schema.Column, string) error
		c := w.Target.Column(op.Column)
		switch {
		case c.Kind == schema.Text && !strings.HasPrefix(c.Charset, "utf8") && !schema.IsASCII(op.Value):
			check = checkConversion
		case c.Kind == schema.Timestamp && op.Value >= "2038-01-19 03:14:08":
			check = checkExtendedTimestamp
		default:
			continue
		}
		ctx, cancel := context.WithTimeout(ctx, serverCheckTimeout)
		err := w.WithDatabase(ctx, func(ctx context.Context, q sqlx.QueryerContext) error { return check(ctx, q, c, op.Value) })
		cancel()
		if _, invalid := errors.AsType[*ValueError](err); invalid {
			return err
		}
	}
	return nil
}

// checkConversion converts text to the column's character set on the server, and checks its size. The server
// replaces each character that the set lacks with a question mark.
func checkConversion(ctx context.Context, q sqlx.QueryerContext, c *schema.Column, text string) error {
	var stored struct{ Marks, Size int }
	// The text goes in hexadecimal, since an application's handle may have any character set.
	err := sqlx.GetContext(ctx, q, &stored, "SELECT LENGTH(utf) - LENGTH(REPLACE(utf, X'3F', '')) AS marks, size"+
		" FROM (SELECT CAST(CONVERT(converted USING utf8mb4) AS BINARY) AS utf, LENGTH(converted) AS size"+
		" FROM (SELECT CONVERT(CONVERT(UNHEX(?) USING utf8mb4) USING "+c.Charset+") AS converted) a) b", fmt.Sprintf("%x", text))
	switch {
	case err != nil:
		return err
	case stored.Marks > strings.Count(text, "?"):
		return &ValueError{c.Name, newCharsetError(c).Error()}
	case hasByteLimit(c) && stored.Size > getTextBytes(c):
		return &ValueError{c.Name, fmt.Sprintf("must be at most %d bytes long in %s", getTextBytes(c), c.Charset)}
	}
	return nil
}

// checkExtendedTimestamp accepts a TIMESTAMP after 2038 only on MariaDB 11.5 and later.
func checkExtendedTimestamp(ctx context.Context, q sqlx.QueryerContext, c *schema.Column, _ string) error {
	var extended bool
	if err := sqlx.GetContext(ctx, q, &extended, "SELECT 0 /*M!110500 + 1 */"); err != nil || extended {
		return err
	}
	return &ValueError{c.Name, "must be within the range of TIMESTAMP"}
}

// getTextBytes returns the capacity of a TEXT column. Its Size is lower where each character takes several bytes.
func getTextBytes(c *schema.Column) int {
	return map[string]int{"tinytext": 1<<8 - 1, "text": 1<<16 - 1, "mediumtext": 1<<24 - 1, "longtext": 1<<31 - 1}[c.DataType]
}
