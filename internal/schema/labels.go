package schema

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/bits"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-sql-driver/mysql"
	"github.com/jmoiron/sqlx"
)

// labelQueryTimeout limits the query for one label. ResolveLabels also starts no further query after this
// time.
const labelQueryTimeout = 500 * time.Millisecond

// PartialLabel is a label of an ENUM or SET whose definition the server shows with
// a question mark, which also stands for any character that utf8mb3 lacks.
type PartialLabel struct {
	Text  string
	Known bool
}

// ResolveLabels reads the unknown PartialLabels of a table's column from the server,
// and returns how many it found. MariaDB can convert any number to its label; MySQL
// shows a label only in a row that has it. It modifies c, so no other goroutine may
// be calling Label.
func (c *Column) ResolveLabels(ctx context.Context, db sqlx.QueryerContext, table Name, mariaDB bool) (foundCount int, err error) {
	startTime := time.Now()
	for i := range c.PartialLabels {
		if c.PartialLabels[i].Known || time.Since(startTime) > labelQueryTimeout {
			continue
		}
		number := uint64(i + 1)
		if c.Kind == Set {
			number = 1 << i
		}
		var (
			text   string
			stored uint64
		)
		err := db.QueryRowxContext(ctx, c.buildLabelQuery(table, number, mariaDB)).Scan(&text, &stored)
		if _, fromServer := errors.AsType[*mysql.MySQLError](err); fromServer || errors.Is(err, sql.ErrNoRows) {
			continue // a timeout, or DDL since the definition was read
		} else if err != nil {
			return foundCount, fmt.Errorf("reading the labels of %s.%s: %w", table, c.Name, err)
		}
		if c.Kind == Set {
			members := strings.Split(text, ",")
			if len(members) != bits.OnesCount64(stored) || stored&number == 0 {
				continue
			}
			text = members[bits.OnesCount64(stored&(number-1))]
		}
		if utf8.ValidString(text) {
			c.PartialLabels[i] = PartialLabel{Text: text, Known: true}
			foundCount++
		}
	}
	return foundCount, nil
}

// buildLabelQuery selects a value that includes the label of an ordinal or bit, as text and as a number.
func (c *Column) buildLabelQuery(table Name, number uint64, mariaDB bool) string {
	column := Quote(c.Name)
	if mariaDB { // the first SELECT gives the column its type, and the second stores number in it
		return fmt.Sprintf("SET STATEMENT max_statement_time = %.1f FOR WITH RECURSIVE r (v, n) AS (SELECT t.%s, 0 FROM (SELECT 1) x LEFT JOIN %s t ON FALSE"+
			" UNION ALL SELECT %d, 1 FROM r WHERE n = 0) SELECT v, CAST(v AS UNSIGNED) FROM r WHERE n = 1", labelQueryTimeout.Seconds(), column, table.Quoted(), number)
	}
	operator := "="
	if c.Kind == Set {
		operator = "&"
	}
	return fmt.Sprintf("SELECT /*+ MAX_EXECUTION_TIME(%d) */ %s, CAST(%[2]s AS UNSIGNED) FROM %s WHERE %[2]s %[4]s %d LIMIT 1",
		labelQueryTimeout.Milliseconds(), column, table.Quoted(), operator, number)
}

// getLabel returns the label at a zero-based index, or false if it is not known.
func (c *Column) getLabel(index uint64) (string, bool) {
	switch {
	case index < uint64(len(c.Labels)):
		return c.Labels[index], true
	case index < uint64(len(c.PartialLabels)):
		return c.PartialLabels[index].Text, c.PartialLabels[index].Known
	}
	return "", false
}

// AppendLabel appends the key text of an ENUM's ordinal or a SET's bits, or returns
// false if it is not known.
func (c *Column) AppendLabel(dst []byte, stored uint64) ([]byte, bool) {
	if c.Kind == Enum && stored != 0 {
		label, known := c.getLabel(stored - 1)
		return append(dst, label...), known
	}
	for start := len(dst); stored != 0; stored &= stored - 1 {
		label, known := c.getLabel(uint64(bits.TrailingZeros64(stored)))
		if !known {
			return dst, false
		}
		if len(dst) > start {
			dst = append(dst, ',')
		}
		dst = append(dst, label...)
	}
	return dst, true
}

// FormatLabel is AppendLabel into a new string, which is empty if the text is not known.
func (c *Column) FormatLabel(stored uint64) (string, bool) {
	if text, known := c.AppendLabel(nil, stored); known {
		return string(text), true
	}
	return "", false
}
