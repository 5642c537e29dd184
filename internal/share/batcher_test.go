package share

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWaitingCallersShareNextBatch(t *testing.T) {
	started, proceed := make(chan struct{}), make(chan struct{})
	batcher := Batcher[string, []string]{Process: func(items []string) []string {
		started <- struct{}{}
		<-proceed
		return items
	}}
	require.True(t, batcher.TryAcquire(1))
	require.False(t, batcher.TryAcquire(1))
	first, _ := batcher.Join("a", "b")
	same, index := batcher.Join("c")
	require.Same(t, first, same)
	require.Equal(t, 2, index)

	batcher.Release()
	<-started
	later, _ := batcher.Join("d")
	close(proceed)
	<-started
	<-later.Done
	require.Equal(t, []string{"a", "b", "c"}, first.Result)
	require.Equal(t, []string{"d"}, later.Result, "a running batch accepts no more items")
}

func TestConcurrencyStaysWithinMaxSlots(t *testing.T) {
	const maxSlots = 2
	var working atomic.Int64
	work := func(items []int) []int {
		assert.LessOrEqual(t, working.Add(1), int64(maxSlots))
		defer working.Add(-1)
		return slices.Clone(items)
	}
	batcher := Batcher[int, []int]{Process: work}
	var callers sync.WaitGroup
	for caller := range 16 {
		callers.Go(func() {
			for i := range 500 {
				if i%2 == 0 && batcher.TryAcquire(maxSlots) {
					work(nil)
					batcher.Release()
					continue
				}
				batch, index := batcher.Join(caller)
				<-batch.Done
				assert.Equal(t, caller, batch.Result[index])
			}
		})
	}
	callers.Wait()
}
