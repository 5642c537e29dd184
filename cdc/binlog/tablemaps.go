package binlog

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/binlog/internal/rows"
	"github.com/freshet-cache/freshet/cdc/internal/mysqlserver"
	"github.com/freshet-cache/freshet/internal/schema"
)

const (
	// maxTableMaps limits the size of tableMapCache. A table gets a new id each time that the server reopens it.
	maxTableMaps = 8192
	// schemaReloadInterval is the minimum time between reloads that a mismatched table map or an unknown label triggers.
	schemaReloadInterval = 5 * time.Second
)

var errNoDefinition = errors.New("the table's definition cannot be read; grant SELECT on it")

// tableMapCache caches parsed table map events. Every statement repeats the maps of its tables, so nearly all
// of them cost only a lookup and a comparison.
type tableMapCache struct {
	byID       map[uint64]*tableMap
	last       *tableMap
	reloadedAt time.Time
}

type tableMap struct {
	id    uint64
	event []byte
	name  schema.Name

	isWatched, isUnverified bool
	rows                    *rows.Table
	err                     error // why rows is nil
	rowBytes                int   // the memory for one change, excluding its text
}

// findTableMap returns the map that an event refers to, or nil.
func (s *schemaTracker) findTableMap(event []byte) *tableMap {
	id, ok := rows.ParseTableID(event)
	if !ok {
		return nil
	}
	if s.maps.last == nil || s.maps.last.id != id {
		s.maps.last = s.maps.byID[id]
	}
	return s.maps.last
}

func (s *schemaTracker) addTableMap(ctx context.Context, event []byte) error {
	m := s.findTableMap(event)
	if m == nil || !bytes.Equal(m.event, event) {
		id, _ := rows.ParseTableID(event)
		name, err := rows.ParseTableName(event)
		s.maps.last = nil
		if err != nil {
			delete(s.maps.byID, id) // so that its row events become invalidations
			return nil              //nolint:nilerr // as above
		}
		m = &tableMap{id: id, event: bytes.Clone(event), name: name}
		s.bindTableMap(m)
		if s.maps.byID == nil {
			s.maps.byID = map[uint64]*tableMap{}
		}
		s.maps.byID[id] = m
	}
	if m.err == nil || m.isUnverified || time.Since(s.maps.reloadedAt) < schemaReloadInterval {
		return nil
	}
	// The table may have been changed with sql_log_bin=0.
	s.maps.reloadedAt = time.Now()
	if err := s.readDefinitions(ctx); err != nil {
		return err
	}
	s.updateDerivedState()
	return nil
}

func (s *schemaTracker) bindTableMap(m *tableMap) {
	t := s.tables[m.name]
	m.isWatched, m.rows, m.err = t != nil || s.subscription.Watches(m.name), nil, nil
	switch {
	case !m.isWatched:
	case t == nil: // if the reader lags, the table may have been dropped since
		m.isUnverified, m.err = s.hasUnverified, errNoDefinition
	default:
		if t.rowLayout == nil {
			t.rowLayout = &cdc.RowLayout{Table: t.table, Columns: s.subscription.Columns(t.table)}
		}
		m.isUnverified, m.rowBytes = t.isUnverified, changeBytes+2*valueBytes*len(t.rowLayout.Columns)
		m.rows, m.err = rows.Bind(m.event, t.rowLayout, s.conn.Mode == mysqlserver.MariaDBGTID)
	}
}

// trimTableMaps clears the cache if it exceeds maxTableMaps. It must be called between statements.
func (s *schemaTracker) trimTableMaps() {
	if len(s.maps.byID) > maxTableMaps {
		s.maps.byID, s.maps.last = nil, nil
	}
}
