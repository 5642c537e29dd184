package kafka

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/schema"
)

var usersLayout = &cdc.RowLayout{Table: &schema.Table{Name: schema.Name{Schema: "shop", Table: "users"}}, Columns: []string{"id"}}

// newUpdate returns an update of the row with an id, in which the columns of a bit mask changed.
func newUpdate(id string, changedMask uint64) cdc.Change {
	row := cdc.Row{{Text: id, State: cdc.Known}}
	return cdc.Change{Op: cdc.Update, RowLayout: usersLayout, Before: row, After: row, Changed: cdc.ColumnSet{changedMask}}
}

// trackerFixture is a deliveryTracker on a fake clock.
type trackerFixture struct {
	*deliveryTracker
	t *testing.T
}

// commitChanges adds a batch after 1 ms, and returns its Watermark.
func (f trackerFixture) commitChanges(changes ...cdc.Change) time.Time {
	time.Sleep(time.Millisecond)
	f.addBatch(&cdc.Batch{Changes: changes, Position: position{}, Watermark: time.Now()})
	return time.Now()
}

func (f trackerFixture) deliverMessages(changes ...cdc.Change) {
	time.Sleep(time.Millisecond)
	f.matchMessages(changes)
}

// expireTimeouts lets every timeout pass, and returns the tracker's problem.
func (f trackerFixture) expireTimeouts() error {
	time.Sleep(stallTimeout + time.Millisecond)
	_, problem := f.expireChanges(time.Now())
	return problem
}

func (f trackerFixture) requireProgress(watermark time.Time, changes ...cdc.Change) {
	f.t.Helper()
	progress := f.takeProgress()
	require.Equal(f.t, watermark, progress.watermark)
	require.Equal(f.t, changes, progress.changes)
}

func TestDeliveryTracker(t *testing.T) {
	one, two := newUpdate("1", 0b10), newUpdate("2", 0b10)
	for name, run := range map[string]func(t *testing.T, f trackerFixture, start time.Time){
		"each change of one row needs its own message": func(t *testing.T, f trackerFixture, _ time.Time) {
			firstCommit, secondCommit := f.commitChanges(one), f.commitChanges(one)
			f.deliverMessages(one)
			assert.ErrorContains(t, f.expireTimeouts(), "shop.users")
			f.requireProgress(firstCommit)
			f.deliverMessages(one)
			f.requireProgress(secondCommit)
		},
		"partitions deliver out of order": func(_ *testing.T, f trackerFixture, start time.Time) {
			watermark := f.commitChanges(one, two)
			f.deliverMessages(two)
			f.requireProgress(start)
			f.deliverMessages(one)
			f.requireProgress(watermark)
		},
		"a message with other changed columns matches no change": func(t *testing.T, f trackerFixture, _ time.Time) {
			watermark := f.commitChanges(one)
			f.deliverMessages(newUpdate("1", 0b100))
			assert.NoError(t, f.expireTimeouts())
			f.requireProgress(watermark, one)
		},
		"a message long before its commit, as for XA": func(t *testing.T, f trackerFixture, _ time.Time) {
			f.deliverMessages(one)
			f.commitChanges()
			watermark := f.commitChanges(one)
			assert.NoError(t, f.expireTimeouts())
			f.requireProgress(watermark, one)
		},
		"a message ahead of its change, and a second change of that row": func(t *testing.T, f trackerFixture, _ time.Time) {
			f.deliverMessages(one)
			f.commitChanges(one)
			watermark := f.commitChanges(one)
			f.deliverMessages(one)
			assert.NoError(t, f.expireTimeouts())
			f.requireProgress(watermark, one)
		},
		"a table that the producer does not capture": func(t *testing.T, f trackerFixture, _ time.Time) {
			order := newUpdate("1", 0b10)
			order.RowLayout = &cdc.RowLayout{Table: &schema.Table{Name: schema.Name{Schema: "shop", Table: "orders"}}}
			watermark := f.commitChanges(order, one)
			f.deliverMessages(one)
			assert.ErrorContains(t, f.expireTimeouts(), "no message arrived for changes to shop.orders,")
			f.requireProgress(watermark, order)
		},
		"a backlog in the consumer is not reported as a producer stall": func(t *testing.T, f trackerFixture, start time.Time) {
			f.commitChanges(one)
			f.deliverMessages(two)
			time.Sleep(time.Hour)
			_, problem := f.expireChanges(start)
			assert.NoError(t, problem)
			f.requireProgress(start)
		},
		"a stopped producer fills a bounded buffer": func(t *testing.T, f trackerFixture, _ time.Time) {
			large := newUpdate(strings.Repeat("x", maxPendingBytes/8), 0b10)
			f.commitChanges(one)
			for range 1000 {
				f.commitChanges()
			}
			assert.Len(t, f.groups, 1)
			watermark := f.commitChanges(large, large, large, large)
			require.True(t, f.isFull())
			f.deliverMessages(large, large, large, large) // these messages show that the producer skipped the first change
			f.requireProgress(watermark, one)
			assert.Zero(t, f.pendingBytes)
			assert.Empty(t, f.byHash)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := trackerFixture{newDeliveryTracker(func() {}), t}
				run(t, f, f.commitChanges())
			})
		})
	}
}

func FuzzParsePosition(f *testing.F) {
	f.Add(position{nextOffset: 2, lastMessage: noMessageID}.Encode())
	f.Add(position{nextOffset: 2, lastMessage: noMessageID, binlog: `{"file":"a binlog b"}`}.Encode())
	f.Fuzz(func(t *testing.T, text string) {
		if parsed, ok := parsePosition(text); ok {
			again, ok := parsePosition(parsed.Encode())
			require.True(t, ok)
			require.Equal(t, parsed, again)
		}
	})
}
