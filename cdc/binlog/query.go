package binlog

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/internal/ddl"
	"github.com/freshet-cache/freshet/internal/schema"
)

// queryEvent is an event that holds a statement. Its text may contain passwords or row data, so it must not
// appear in an invalidation, an error or the log.
type queryEvent struct {
	status, schema, text []byte
}

func parseQuery(kind replication.EventType, body []byte) (q queryEvent, err error) {
	header := 13
	if kind == replication.EXECUTE_LOAD_QUERY_EVENT {
		header += 13
	}
	if len(body) < header {
		return queryEvent{}, errTruncatedEvent
	}
	schemaOffset := header + int(binary.LittleEndian.Uint16(body[11:]))
	textOffset := schemaOffset + int(body[8]) + 1
	if len(body) < textOffset {
		return queryEvent{}, errTruncatedEvent
	}
	q = queryEvent{status: body[header:schemaOffset], schema: body[schemaOffset : textOffset-1], text: body[textOffset:]}
	if kind == replication.MARIADB_QUERY_COMPRESSED_EVENT {
		q.text, err = mysql.DecompressMariadbData(q.text)
	}
	return q, err
}

func (r *reader) handleQuery(ctx context.Context, kind replication.EventType, body []byte) error {
	q, err := parseQuery(kind, body)
	switch {
	case err != nil:
		r.txn.addInvalidation(newCascadingInvalidation(schema.Name{}, cdc.Unreadable, "a logged statement cannot be read"))
	case string(q.text) == "BEGIN":
		r.txn.isExplicit = true
	case string(q.text) == "COMMIT", string(q.text) == "ROLLBACK": // rows logged before a ROLLBACK are those that it could not undo
		return r.endTransaction(ctx)
	case bytes.HasPrefix(q.text, []byte("XA ")):
		return r.handleXAStatement(ctx, string(q.text))
	default:
		texts, err := r.schemas.decodeStatement(ctx, q)
		if err != nil {
			return err
		}
		for _, text := range texts {
			if err := r.handleStatement(ctx, q, text); err != nil {
				return err
			}
		}
	}
	return r.endStatement(ctx)
}

func (r *reader) handleStatement(ctx context.Context, q queryEvent, text string) error {
	effect := ddl.Classify(string(q.schema), text)
	var changes []cdc.Change
	for _, change := range effect.Changes {
		if change.Reason != cdc.Statement {
			change.Scope = r.schemas.normalizeName(change.Scope)
			// If the foreign keys were read after a DROP or RENAME, earlier rows may have cascaded through foreign keys
			// that no longer exist, or from a table that had another name.
			if change.Reason == cdc.Truncate && effect.NeedsReload && r.schemas.validFrom.HasReached(r.offset) {
				change.Op = cdc.InvalidateCascading
			}
			changes = append(changes, change)
			continue
		}
		for _, name := range parseUsedSchemas(q.status) {
			r.txn.addInvalidation(newCascadingInvalidation(r.schemas.normalizeName(schema.Name{Schema: name}), cdc.Statement, change.Detail))
		}
	}
	changes = slices.DeleteFunc(changes, func(c cdc.Change) bool { return !r.schemas.mayContainWatchedTable(c.Scope) })
	if effect.NeedsReload && slices.ContainsFunc(effect.Scopes, func(s schema.Name) bool { return r.schemas.mayContainWatchedTable(r.schemas.normalizeName(s)) }) {
		if err := r.schemas.applyDDL(ctx, r.queue.getCoordinates(r.offset, r.txn.gtid), changes); err != nil {
			return err
		}
	}
	for _, change := range changes {
		r.txn.addInvalidation(change)
	}
	return nil
}

// Codes of a query event's status variables. statusSizes has the sizes of the fixed-size variables.
const (
	statusCharset  = 4
	statusTimeZone = 5
	statusCatalog  = 6
	statusInvoker  = 11
	statusSchemas  = 12
)

var statusSizes = map[byte]int{0: 4, 1: 8, 3: 4, 4: 6, 7: 2, 8: 2, 9: 8, 10: 4}

// parseUsedSchemas returns the schemas in which MySQL says that a statement opened tables, including through
// triggers, functions and views. If status has no such list, as on MariaDB, it returns one empty name, which
// means every schema.
func parseUsedSchemas(status []byte) []string {
	const maxSchemaCount = 16 // a larger count is an overflow marker, and no names follow
	if value := findStatus(status, statusSchemas); len(value) > 0 {
		count := int(value[0])
		if names := strings.SplitN(string(value[1:]), "\x00", count+1); count >= 1 && count <= maxSchemaCount && len(names) > count {
			return names[:count]
		}
	}
	return []string{""}
}

// findStatus returns the suffix of status that starts at the value of the variable targetCode, or nil.
func findStatus(status []byte, targetCode byte) []byte {
	for len(status) >= 2 {
		code, value := status[0], status[1:]
		size := statusSizes[code]
		switch code {
		case targetCode:
			return value
		case statusTimeZone, statusCatalog:
			size = 1 + int(value[0])
		case statusInvoker: // a user and a host
			size = 1 + int(value[0])
			if size < len(value) {
				size += 1 + int(value[size])
			}
		}
		if size == 0 || size > len(value) {
			break
		}
		status = value[size:]
	}
	return nil
}
