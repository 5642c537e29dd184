package format

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/schema"
)

var (
	maxwellOps          = map[string]cdc.Op{"insert": cdc.Insert, "bootstrap-insert": cdc.Insert, "update": cdc.Update, "delete": cdc.Delete}
	maxwellControlTypes = []string{"bootstrap-start", "bootstrap-complete", "heartbeat"}
)

func (d *Decoder) decodeMaxwell(_, value []byte) error {
	if err := d.scanMessage(value, envelopeFields{before: "old", after: "data"}); err != nil {
		return err
	}
	d.result.GTIDs.add(d.top.get("gtid"))
	database, kind := d.top.get("database").getText(), d.top.get("type").getText()
	op, isRow := maxwellOps[string(kind)]
	if !isRow {
		if sql := d.top.get("sql").getText(); len(sql) > 0 {
			d.decodeStatement(database, sql)
		} else if !slices.Contains(maxwellControlTypes, string(kind)) {
			return fmt.Errorf("unknown Maxwell message type %.20q", kind)
		}
		return nil
	}
	t, err := d.lookupTable(database, d.top.get("table").getText())
	if t == nil {
		return err
	}
	// With output_nulls=false, an old value of NULL is omitted, like that of an unchanged column. Only a NULL in the
	// message proves that output_nulls is true.
	isNull := func(f jsonField) bool { return f.value.isNull() }
	includesNulls := slices.ContainsFunc(d.after, isNull) || slices.ContainsFunc(d.before, isNull)
	d.emitDelta(t, op, maxwellDialect{includesNulls})
	return nil
}

type maxwellDialect struct{ includesNulls bool }

func (m maxwellDialect) mayHideChange(column *schema.Column, value rawJSON) bool {
	return column.Nullable && !m.includesNulls || isZeroDate(column, value)
}

// isZeroDate reports whether value is Maxwell's encoding of a date with a zero component.
func isZeroDate(column *schema.Column, value rawJSON) bool {
	return hasDate(column) && (value.isNull() || bytes.HasPrefix(value, []byte(`"0000-00-00`)))
}

func (maxwellDialect) addCandidates(candidates *candidateValues, value rawJSON) {
	switch {
	case value.isNull():
		candidates.addNull()
		candidates.addZeroDate()
	case isZeroDate(candidates.column, value):
		candidates.addZeroDate()
	case candidates.column.Kind == schema.Binary:
		if data, ok := decodeBase64(base64.StdEncoding, value); ok {
			candidates.addBytes(data)
		}
	case candidates.column.Kind == schema.Set && value.isArray():
		var labels []string
		for _, label := range value.splitArray() {
			labels = append(labels, string(label.getText()))
		}
		candidates.add(strings.Join(labels, ","))
	default:
		candidates.addFromJava(value)
	}
}
