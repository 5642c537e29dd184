package kafka

import (
	"hash/maphash"
	"time"

	"github.com/freshet-cache/freshet/cdc"
)

// matchMessages marks as delivered each pending change that matches an element of changes, which were decoded from
// messages and have not been applied yet.
func (t *deliveryTracker) matchMessages(changes []cdc.Change) {
	now := time.Now()
	t.mutex.Lock()
	defer t.mutex.Unlock()
	var lastLayout *cdc.RowLayout
	for i := range changes {
		change := &changes[i]
		if change.RowLayout == nil {
			t.unmatchedAt = now
			continue
		}
		if change.RowLayout != lastLayout {
			lastLayout = change.RowLayout
			t.messageTimes[lastLayout.Table.Name] = now
			delete(t.skipTimes, lastLayout.Table.Name)
		}
		hash := t.hashChange(change)
		if pending := t.byHash[hash].first; pending != nil && (change.Op != cdc.Update || containsColumns(change.Changed, pending.Changed)) {
			t.markDelivered(pending)
			t.matchedSequence = max(t.matchedSequence, pending.sequence)
			// The message may belong to a later change of the same row, which will then match no message.
			if t.mayLackMessages(pending.group) {
				t.unmatchedAt = now
			}
			continue
		}
		if len(t.unmatchedHashes) >= maxUnmatchedHashes {
			clear(t.unmatchedHashes)
		}
		t.unmatchedAt, t.unmatchedHashes[hash] = now, struct{}{}
	}
	t.retireGroups(time.Time{})
}

// hashChange hashes every field that determines a row change's keys, except Changed.
func (t *deliveryTracker) hashChange(change *cdc.Change) uint64 {
	const multiplier = 0x9e3779b97f4a7c15
	hash := maphash.Comparable(t.seed, change.RowLayout.Table.Name) + uint64(change.Op)
	for _, row := range [...]cdc.Row{change.Before, change.After} {
		for _, value := range row {
			hash = (hash^hash>>32)*multiplier + maphash.String(t.seed, value.Text) + uint64(value.State)
		}
	}
	return hash
}

// containsColumns reports whether set has every column of subset.
func containsColumns(set, subset cdc.ColumnSet) bool {
	if set == nil || len(set) != len(subset) {
		return set == nil
	}
	for i, word := range subset {
		if word&^set[i] != 0 {
			return false
		}
	}
	return true
}

// markDelivered marks pending as delivered and removes it from its changeQueue, of which it must be the head.
func (t *deliveryTracker) markDelivered(pending *pendingChange) {
	pending.delivered = true
	if pending.next == nil {
		delete(t.byHash, pending.hash)
	} else {
		t.byHash[pending.hash] = changeQueue{pending.next, t.byHash[pending.hash].last}
	}
}

// recordUnmatched records that messages were skipped or unreadable, so changes committed before now may never be
// matched.
func (t *deliveryTracker) recordUnmatched() {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.unmatchedAt = time.Now()
}

// mayLackMessages reports whether messages for a group's changes may have gone unmatched.
func (t *deliveryTracker) mayLackMessages(group *commitGroup) bool {
	return group.hasEarlierCopy || t.unmatchedAt.After(group.notBefore)
}
