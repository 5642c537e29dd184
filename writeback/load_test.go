package writeback_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// runUnderLoad runs two flushers and eight callers, each incrementing one row, before, during and after
// injectFault. Half of the callers retry with idempotency keys, and their totals must be exact. The other totals
// may differ only by the writes that returned ErrUncertain.
func (s *deployment) runUnderLoad(injectFault func(waitForProgress func())) {
	const callers = 8
	var (
		running          sync.WaitGroup
		acked, uncertain [callers]atomic.Int64
	)
	ctx, stop := context.WithCancel(s.ctx)
	defer stop()
	for range 2 {
		flusher := s.newFlusher()
		running.Go(func() { assert.NoError(s.t, flusher.Run(ctx)) })
	}
	for caller := range callers {
		running.Go(func() {
			for repeat := false; (repeat || ctx.Err() == nil) && s.ctx.Err() == nil; time.Sleep(time.Millisecond) {
				write := cache.Write{Key: cache.Key{1 + caller}, Increment: cache.Values{"views": 1}}
				if caller%2 == 0 {
					write.IdempotencyKey = fmt.Sprint(caller, acked[caller].Load())
				}
				err := s.articles.Write(s.ctx, write)
				repeat = err != nil && write.IdempotencyKey != ""
				if err == nil {
					acked[caller].Add(1)
				} else if !repeat && errors.Is(err, cache.ErrUncertain) {
					uncertain[caller].Add(1)
				}
			}
		})
	}
	waitForProgress := func() {
		for caller := range callers {
			goal := acked[caller].Load() + 3
			testenv.WaitUntil(s.t, "more writes", func() bool { return acked[caller].Load() > goal })
		}
	}
	waitForProgress()
	injectFault(waitForProgress)
	waitForProgress()
	stop()
	running.Wait()
	flusher := s.newFlusher()
	testenv.WaitUntil(s.t, "a drain", func() bool { _, err := flusher.Drain(s.ctx); return err == nil })
	for caller := range callers {
		views := s.selectArticle(1 + caller).Views
		assert.GreaterOrEqual(s.t, views, acked[caller].Load(), "lost")
		assert.LessOrEqual(s.t, views, acked[caller].Load()+uncertain[caller].Load(), "doubled")
	}
}
