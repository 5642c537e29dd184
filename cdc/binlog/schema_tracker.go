package binlog

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/internal/mysqlserver"
	"github.com/freshet-cache/freshet/cdc/internal/visibility"
	"github.com/freshet-cache/freshet/internal/schema"
)

const unverifiedSchemaDetail = "rows were logged before the table's current definition was read"

// digestSize is the number of characters that each table adds to position.SchemaDigests.
const digestSize = 8

// schemaTracker holds the definitions of the watched tables at the reader's offset.
//
// Row events have no column names, and a server shows only its current definitions. A definition that was read
// when the binlog ended at validFrom applies to the rows after validFrom. It applies to earlier rows only if
// it equals the previous verified definition and no DDL has named the table since. Any other definition is
// unverified until the reader reaches validFrom.
type schemaTracker struct {
	conn         *mysqlserver.Conn
	subscription cdc.Subscription

	tables            map[schema.Name]*trackedTable
	ddlAppliedThrough mysqlserver.Coordinates // tables reflects all DDL up to here
	validFrom         mysqlserver.FileOffset  // the head when tables was read
	initialValidFrom  mysqlserver.FileOffset  // the session's first validFrom

	hasUnverified bool   // the reader is before validFrom, so some tables may be unverified
	digests       string // of the verified tables

	maps             tableMapCache
	charsets         map[uint16]string // by collation id
	labelsNotFoundAt time.Time         // when retryLabels last failed
}

type trackedTable struct {
	table        *schema.Table
	digest       string
	isUnverified bool
	rowLayout    *cdc.RowLayout // created on first use
}

// loadInitial reads the definitions at the start of a session. It returns an InvalidateScope for each table
// whose digest is not in start, because DDL can bypass the binlog.
func (s *schemaTracker) loadInitial(ctx context.Context, start *position) (changed changeBuffer, err error) {
	if err := s.readDefinitions(ctx); err != nil {
		return changeBuffer{}, err
	}
	s.initialValidFrom = s.validFrom
	savedDigests := map[string]bool{}
	for digest := range slices.Chunk([]byte(start.SchemaDigests), digestSize) {
		savedDigests[string(digest)] = true
	}
	for name, t := range s.tables {
		// For a start at the head, any DDL since then is among the first events that the reader handles.
		t.isUnverified = !start.isFromHead && !savedDigests[t.digest]
		if t.isUnverified {
			changed.addInvalidation(newSchemaInvalidation(name, "the table's definition is not the one in the checkpoint"))
		}
	}
	s.updateDerivedState()
	if start.isFromHead {
		start.SchemaDigests = s.digests
	}
	return changed, nil
}

// applyDDL handles a DDL statement at the coordinates at. It marks the tables in the scopes of changes as unverified.
func (s *schemaTracker) applyDDL(ctx context.Context, at mysqlserver.Coordinates, changes []cdc.Change) error {
	if s.ddlAppliedThrough.File == "" || !s.ddlAppliedThrough.Covers(at) {
		head, err := s.waitUntilVisible(ctx, at)
		if err != nil {
			return fmt.Errorf("wait for DDL to take effect: %w", err)
		}
		if err := s.readDefinitions(ctx); err != nil {
			return err
		}
		s.ddlAppliedThrough = head
	}
	s.hasUnverified = true
	for _, change := range changes {
		for name, t := range s.tables {
			t.isUnverified = t.isUnverified || isInScope(name, change.Scope)
		}
	}
	s.updateDerivedState()
	return nil
}

// waitUntilVisible returns a visible head that covers at.
func (s *schemaTracker) waitUntilVisible(ctx context.Context, at mysqlserver.Coordinates) (head mysqlserver.Coordinates, err error) {
	err = mysqlserver.PollUntil(ctx, func() (visible bool, err error) {
		head, err = visibility.ReadVisibleHead(ctx, s.conn)
		return err == nil && head.Covers(at), err
	})
	return head, err
}

// readDefinitions replaces s.tables. A definition that differs from the previous one is unverified.
func (s *schemaTracker) readDefinitions(ctx context.Context) error {
	if err := s.subscription.Reload(ctx); err != nil {
		return fmt.Errorf("read the schema: %w", err)
	}
	tables, err := schema.ReadTables(ctx, s.conn.DB, s.subscription.Watches)
	if err != nil {
		return fmt.Errorf("read the definitions of tables: %w", err)
	}
	for _, table := range tables {
		if _, err := s.resolveLabels(ctx, table); err != nil {
			return err
		}
	}
	head, err := s.conn.ReadHead(ctx)
	if err != nil {
		return err
	}
	before := s.tables
	s.hasUnverified = true
	s.tables, s.validFrom = make(map[schema.Name]*trackedTable, len(tables)), head.FileOffset
	for name, table := range tables {
		sum := sha256.Sum256([]byte(name.Quoted() + table.Fingerprint()))
		digest := base64.RawURLEncoding.EncodeToString(sum[:])[:digestSize]
		old := before[name]
		s.tables[name] = &trackedTable{table: table, digest: digest, isUnverified: old == nil || old.isUnverified || old.digest != digest}
	}
	return nil
}

// advanceTo records that the reader has reached at, a transaction boundary. It returns the digests of the
// definitions that are verified there.
func (s *schemaTracker) advanceTo(at mysqlserver.FileOffset) string {
	if s.hasUnverified && at.HasReached(s.validFrom) {
		for _, t := range s.tables {
			t.isUnverified = false
		}
		s.hasUnverified = false
		s.updateDerivedState()
	}
	return s.digests
}

// updateDerivedState recomputes the digests and rebinds the table maps from s.tables.
func (s *schemaTracker) updateDerivedState() {
	var digests []string
	for _, t := range s.tables {
		if !t.isUnverified {
			digests = append(digests, t.digest)
		}
	}
	slices.Sort(digests)
	s.digests = strings.Join(digests, "")
	for _, m := range s.maps.byID {
		s.bindTableMap(m)
	}
}

func isInScope(name, scope schema.Name) bool {
	return scope == name || scope.Table == "" && (scope.Schema == "" || scope.Schema == name.Schema)
}

// mayContainWatchedTable reports whether scope may include a watched table.
func (s *schemaTracker) mayContainWatchedTable(scope schema.Name) bool {
	return scope.Table == "" || s.tables[scope] != nil || s.subscription.Watches(scope)
}

// normalizeName converts a name from a statement to the letter case in which the server stores it.
func (s *schemaTracker) normalizeName(scope schema.Name) schema.Name {
	switch s.conn.Variables["lower_case_table_names"] {
	case "1":
		return schema.Name{Schema: strings.ToLower(scope.Schema), Table: strings.ToLower(scope.Table)}
	case "2": // names keep the case that they were created with
		for name := range s.tables {
			if strings.EqualFold(name.Schema, scope.Schema) {
				scope.Schema = name.Schema
				if strings.EqualFold(name.Table, scope.Table) {
					return name
				}
			}
		}
	}
	return scope
}
