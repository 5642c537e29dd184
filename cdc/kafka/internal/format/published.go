package format

import (
	"errors"
	"slices"
	"strconv"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/schema"
)

// These are source.connector and source.version in a Freshet publisher's messages.
const (
	connectorName    = "freshet"
	publishedVersion = "1"
)

// Heartbeat reports a publisher's progress. It holds an offset instead of a time, so that the clocks of different
// hosts are never compared.
type Heartbeat struct {
	// CoveredOffset is an offset in the heartbeat's own partition, or -1. Every commit
	// made before that offset was written has been published.
	CoveredOffset int64
	// PartitionCount is the number of partitions that the publisher writes to.
	PartitionCount int
}

// allowedReasons lists the sweep reasons accepted from a message. Any other would create a new metric label.
var allowedReasons = []cdc.Reason{
	cdc.Gap, cdc.ConfigChange, cdc.SchemaChange, cdc.Truncate, cdc.Statement, cdc.PartialRow,
	cdc.Cascaded, cdc.Incident, cdc.Unreadable, cdc.Overflow,
}

// decodePublished decodes a message written by an [Encoder].
func (d *Decoder) decodePublished() error {
	d.result.HasPublisher, d.hasOtherTables = true, true
	if string(d.source.get("version").getText()) != publishedVersion {
		return errors.New("the message is from a newer version of Freshet: upgrade this worker")
	}
	database, name := d.source.get("db").getText(), d.source.get("table").getText()
	if heartbeat := d.top.get("heartbeat"); heartbeat != nil {
		return d.decodeHeartbeat(heartbeat)
	}
	if sweep := d.top.get("sweep"); sweep != nil {
		d.decodeSweep(schema.Name{Schema: string(database), Table: string(name)}, sweep)
		return nil
	}

	op, ok := parseDebeziumOp(d.top.get("op").getText())
	if !ok || op == cdc.InvalidateScope {
		return errors.New("the message is not a row change, a sweep or a heartbeat")
	}
	t, err := d.lookupTable(database, name)
	if t == nil {
		return err
	}
	d.rows.loadRows(t, d.before, d.after)
	d.emitChanges(t, op, d.decodeChangedColumns(t), keyTextDialect{})
	return nil
}

// decodeChangedColumns returns the columns in the message's "changed" field, or nil if any column may have changed.
func (d *Decoder) decodeChangedColumns(t *messageTable) cdc.ColumnSet {
	names := d.top.get("changed")
	if !names.isArray() {
		return nil
	}
	changed := d.rows.newColumnSet(t)
	for _, name := range names.splitArray() {
		index := t.layout.Table.FindColumnIndex(string(name.getText()))
		if index < 0 {
			return nil
		}
		changed.Add(index)
	}
	return changed
}

func (d *Decoder) decodeHeartbeat(value rawJSON) error {
	d.after.split(value)
	coveredOffset, offsetErr := strconv.ParseInt(string(d.after.get("covers")), 10, 64)
	partitionCount, countErr := strconv.Atoi(string(d.after.get("partitions")))
	if offsetErr != nil || countErr != nil {
		return errors.New("the heartbeat needs integers in \"covers\" and \"partitions\"")
	}
	d.result.Heartbeat = &Heartbeat{CoveredOffset: coveredOffset, PartitionCount: partitionCount}
	return nil
}

func (d *Decoder) decodeSweep(scope schema.Name, value rawJSON) {
	d.after.split(value)
	op, reason := cdc.InvalidateCascading, cdc.Reason(d.after.get("reason").getText())
	if string(d.after.get("cascades")) == "false" {
		op = cdc.InvalidateScope
	}
	if !slices.Contains(allowedReasons, reason) {
		reason = cdc.Incident
	}
	d.result.NeedsReload = d.result.NeedsReload || op == cdc.InvalidateScope || reason == cdc.SchemaChange || reason == cdc.Gap
	detail := d.after.get("detail").getText()
	d.result.AddInvalidation(op, scope, reason, "from the publisher: "+string(detail[:min(len(detail), 500)]))
}
