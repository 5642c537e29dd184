package kafka

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/schema"
)

// expireChanges releases the changes whose messages a running producer has not sent by readWatermark. It returns the
// number of changes released since the last call, and an error if the producer has stalled or skips a table.
func (t *deliveryTracker) expireChanges(readWatermark time.Time) (skippedCount int, problem error) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.retireGroups(readWatermark)
	skippedCount, t.skippedCount = t.skippedCount, 0
	if len(t.groups) > 0 && readWatermark.Sub(t.groups[0].receivedAt) > stallTimeout {
		problem = fmt.Errorf("MySQL changed table %s at %s, and no message for that has reached Kafka, so the heartbeat has stopped: "+
			"check that the producer is running, captures this table, and writes to a topic in kafka.consume",
			t.groups[0].changes[0].table, t.groups[0].receivedAt.UTC().Format(time.RFC3339))
	}
	maps.DeleteFunc(t.skipTimes, func(_ schema.Name, at time.Time) bool { return time.Since(at) > skipReportDuration })
	if len(t.skipTimes) > 0 {
		problem = errors.Join(problem, fmt.Errorf("no message arrived for changes to %s, which were applied late, from the binlog: "+
			"check that the producer captures them, and writes to a topic in kafka.consume", formatTables(slices.Collect(maps.Keys(t.skipTimes)))))
	}
	return skippedCount, problem
}

// retireGroups advances progress past the groups that are delivered or that the producer has skipped. Every message
// written before readWatermark has been passed to matchMessages.
func (t *deliveryTracker) retireGroups(readWatermark time.Time) {
	previous := t.progress.watermark
	for len(t.groups) > 0 {
		group := t.groups[0]
		for len(group.changes) > 0 && group.changes[0].delivered {
			group.changes = group.changes[1:]
		}
		if len(group.changes) > 0 {
			hasLaterMatch := group.changes[0].RowLayout != nil && t.matchedSequence > group.changes[0].sequence
			isProducerRunning := hasLaterMatch || t.mayLackMessages(group)
			isExpired := readWatermark.Sub(group.receivedAt) > deliveryTimeout || hasLaterMatch && t.pendingBytes >= maxPendingBytes
			if !isProducerRunning || !isExpired {
				break
			}
			t.releaseChanges(group)
		}
		copyProgress(&t.progress.position, &t.progress.watermark, group)
		t.groups[0], t.groups, t.pendingBytes = nil, t.groups[1:], t.pendingBytes-group.byteCount
		idle.Notify(t.capacity)
	}
	if !t.progress.watermark.Equal(previous) {
		t.onProgress()
	}
}

// releaseChanges moves the undelivered changes of group to progress.changes, for a stream to apply.
func (t *deliveryTracker) releaseChanges(group *commitGroup) {
	for i := range group.changes {
		pending := &group.changes[i]
		if pending.delivered || pending.RowLayout == nil {
			continue
		}
		t.markDelivered(pending)
		t.addReadyChange(&pending.Change)
		t.skippedCount++
		if !group.hasEarlierCopy && t.messageTimes[pending.table].Before(group.notBefore) {
			t.skipTimes[pending.table] = time.Now()
		}
	}
}
