package format

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/text/encoding/charmap"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/schema"
)

var canalOps = map[string]cdc.Op{"INSERT": cdc.Insert, "INIT": cdc.Insert, "UPDATE": cdc.Update, "DELETE": cdc.Delete}

// decodeCanal reads Canal's flat message, which holds many rows.
func (d *Decoder) decodeCanal(_, value []byte) error {
	if err := d.scanMessage(value, envelopeFields{}); err != nil {
		return err
	}
	d.result.GTIDs.add(d.top.get("gtid"))
	database, rows := d.top.get("database").getText(), d.top.get("data").splitArray()
	if sql := d.top.get("sql").getText(); len(rows) == 0 && len(sql) > 0 {
		d.decodeStatement(database, sql)
		return nil
	}

	kind := d.top.get("type").getText()
	op, ok := canalOps[string(kind)]
	if !ok {
		return fmt.Errorf("unknown Canal message type %.20q", kind)
	}
	t, err := d.lookupTable(database, d.top.get("table").getText())
	if t == nil {
		return err
	}
	if len(rows) == 0 {
		return errors.New("the message has no rows")
	}
	oldRows := d.top.get("old").splitArray()
	for i, row := range rows {
		d.after.split(row)
		d.before = d.before[:0]
		if len(oldRows) == len(rows) {
			d.before.split(oldRows[i])
		}
		d.emitDelta(t, op, canalDialect{d.options.Zone})
	}
	return nil
}

// canalDialect decodes Canal's values, which are all strings.
type canalDialect struct{ zone *time.Location }

func (canalDialect) mayHideChange(*schema.Column, rawJSON) bool { return false }

func (c canalDialect) addCandidates(candidates *candidateValues, value rawJSON) {
	switch kind := candidates.column.Kind; {
	case value.isNull():
		candidates.addNull()
	case !value.isString():
		candidates.addScalar(value)
	case kind == schema.Binary:
		if data, err := charmap.ISO8859_1.NewEncoder().Bytes(value.getText()); err == nil {
			candidates.addBytes(data)
		}
	case kind == schema.Enum || kind == schema.Set:
		candidates.addLabel(string(value.getText()))
		candidates.addScalar(value) // some builds of Canal send labels
	case kind == schema.Timestamp:
		c.readTimestamp(candidates, string(value.getText()))
	default:
		candidates.addFromJava(value)
	}
}

// readTimestamp adds the UTC times for a local time in Canal's zone. When daylight saving time ends, the local times
// of one hour each have two candidates.
func (c canalDialect) readTimestamp(candidates *candidateValues, text string) {
	wall, err := time.Parse(time.DateTime, text)
	if err != nil {
		candidates.add(text) // a zero date, the same in every zone
		return
	}
	if c.zone == nil {
		return
	}
	for _, days := range []int{-1, 1} {
		_, offset := wall.AddDate(0, 0, days).In(c.zone).Zone()
		instant := wall.Add(-time.Duration(offset) * time.Second)
		if _, actual := instant.In(c.zone).Zone(); actual == offset {
			candidates.add(instant.Format(preciseDateTime))
		}
	}
}
