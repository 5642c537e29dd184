package writer

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/writelog"
)

const (
	// maxShardWriters limits the shard writers. Any further shards share them.
	maxShardWriters = 64
	// maxRetainedBytes limits a Writer's memory for unflushed batches. Each shard writer can exceed it by one set
	// of batches. Above half of the limit, the writer requests flushes.
	maxRetainedBytes = 128 << 20
	// verifyInterval is how often retained batches are compared with Redis. flushPollInterval replaces it while
	// the writer waits for a flush.
	verifyInterval, flushPollInterval = 500 * time.Millisecond, 25 * time.Millisecond
	// capacityTimeout is how long writes wait for a flush at maxRetainedBytes before they fail.
	capacityTimeout = 3 * time.Second
	// closeTimeout is how long Close waits for the retained batches to be flushed. closeRetryInterval is its delay
	// after an error.
	closeTimeout, closeRetryInterval = 3 * time.Second, 250 * time.Millisecond
)

var errRetentionFull = fmt.Errorf("%w (this process already retains %d MiB of unflushed writes, which is its limit)", ErrBacklogFull, maxRetainedBytes>>20)

// shardWriter sends the writes for one Redis shard, so that an unavailable shard delays no other. Each has its own
// writer ID and sequence numbers.
type shardWriter struct {
	*Writer
	sendQueue, loadQueue requestQueue

	// Only the goroutine of sendQueue uses these fields.
	id        writelog.WriterID
	sequence  uint64
	fullSince time.Time

	mu        sync.Mutex // guards the fields below
	appender  *writelog.Appender
	verifying bool
	verifier  sync.WaitGroup
}

// dispatch queues each request with the shard writer of its key.
func (w *Writer) dispatch(requests ...*request) {
	if !w.verified.disabled { // the cache has one log
		w.enqueue(0, requests)
		return
	}
	byShard := map[int][]*request{}
	for _, r := range requests {
		index := w.redis.Pool.GetShardIndex(r.Ref.Key) % maxShardWriters
		byShard[index] = append(byShard[index], r)
	}
	for index, requests := range byShard {
		w.enqueue(index, requests)
	}
}

func (w *Writer) enqueue(shardIndex int, requests []*request) {
	shard := w.shards[shardIndex].Load()
	if shard == nil {
		shard = w.addShardWriter(shardIndex)
		if shard == nil {
			completeRequests(requests, ErrClosed)
			return
		}
	}
	shard.sendQueue.add(requests...)
}

// addShardWriter returns the shard writer at index, creating it if necessary. It creates none after Close, and
// then may return nil.
func (w *Writer) addShardWriter(index int) *shardWriter {
	w.shardsMu.Lock()
	defer w.shardsMu.Unlock()
	if shard := w.shards[index].Load(); shard != nil || w.ctx.Err() != nil {
		return shard
	}
	shard := &shardWriter{Writer: w, appender: w.redis.Logs.NewAppender(w.cache.WriteBack.Durability != "memory")}
	shard.appender.Log = w.log
	shard.sendQueue.process, shard.loadQueue.process = shard.sendRequests, shard.loadAndRequeue
	_, _ = rand.Read(shard.id[:]) // never fails
	w.shards[index].Store(shard)
	return shard
}

// withAppender calls use with the appender locked, and then starts the verifier if batches are retained.
func (w *shardWriter) withAppender(use func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	before := w.appender.RetainedBytes()
	use()
	w.retainedBytes.Add(int64(w.appender.RetainedBytes() - before))
	if !w.verifying && w.appender.RetainedBytes() > 0 {
		w.verifying = true
		w.verifier.Go(w.runVerifier)
	}
}

// runVerifier returns once no batch is retained, so that an idle writer sends nothing.
func (w *shardWriter) runVerifier() {
	for retaining := true; retaining && idle.Sleep(w.ctx, verifyInterval); {
		w.withAppender(func() {
			_ = w.appender.Verify(w.ctx, w.retainedBytes.Load() > maxRetainedBytes/2) // retried; the client logs outages
			retaining = w.appender.RetainedBytes() > 0
			w.verifying = retaining
		})
	}
}

// waitForCapacity waits until retainedBytes is below maxRetainedBytes. It returns errRetentionFull after
// capacityTimeout.
func (w *shardWriter) waitForCapacity() error {
	for w.retainedBytes.Load() >= maxRetainedBytes {
		if w.fullSince.IsZero() {
			w.fullSince = time.Now()
		}
		if time.Since(w.fullSince) > capacityTimeout || !idle.Sleep(w.ctx, flushPollInterval) {
			return errRetentionFull
		}
		w.withAppender(func() { _ = w.appender.Verify(w.ctx, true) }) // retried until the timeout
	}
	w.fullSince = time.Time{}
	return nil
}

// closeShard waits up to closeTimeout for the retained batches to be flushed, unless no worker is the leader.
// w.ctx must already be cancelled.
func (w *shardWriter) closeShard() {
	w.loadQueue.close()
	w.sendQueue.close()
	w.verifier.Wait()
	defer w.appender.Close()
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	for deadline := time.Now().Add(closeTimeout - closeRetryInterval); ; {
		err := w.appender.Verify(ctx, true)
		if w.appender.RetainedBytes() == 0 {
			return
		}
		if err == nil {
			if leading, err := w.redis.State.HasLeader(ctx); err == nil && !leading {
				return
			}
		}
		delay := flushPollInterval
		if err != nil {
			delay = closeRetryInterval
		}
		if time.Until(deadline) > delay {
			time.Sleep(delay)
			continue
		}
		if err != nil {
			w.log.Error("closing with acknowledged writes that may be unflushed; if Redis has lost them, nothing can resend them",
				"writes", w.appender.CountRetainedWrites(), "cause", err)
		} else {
			w.log.Warn("closing with writes unflushed; they wait in Redis", "writes", w.appender.CountRetainedWrites())
		}
		return
	}
}
