//go:build all

package chaos

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/freshet-cache/freshet/cache"
)

const (
	// writePassDuration is how long the writers take to change every group, if the round lasts that long.
	writePassDuration = 6 * time.Second
	// maxFillDuration limits the time from the unmodified application's SELECT to its SET. It is well below that
	// cache's second_pass.
	maxFillDuration = 400 * time.Millisecond
)

// runWriters changes the groups in order, until ctx is cancelled and the round has reached writeQuota. It changes each
// group once, because a second change would evict the keys that the first left stale.
func (w *environment) runWriters(ctx context.Context) {
	var writers, readers, slowReaders errgroup.Group
	writers.SetLimit(6)
	readers.SetLimit(16)
	slowReaders.SetLimit(4)
	targetWriteCount, first, tick := w.writeCount.Load()+w.writeQuota, w.newRandom(2).IntN(countGroups()), time.Tick(writePassDuration/time.Duration(countGroups()))
	for i := 0; i < countGroups() && (ctx.Err() == nil || w.writeCount.Load() < targetWriteCount); i++ {
		<-tick
		group := (first + i) % countGroups()
		random := w.newRandom(100 + group)
		s, pause := w.sites[random.IntN(len(w.sites))], randomDuration(random, 0, 80*time.Millisecond)
		writers.Go(func() error {
			writeCtx, markCommitted := context.WithCancel(context.Background())
			defer markCommitted()
			// While Redis is down the readers reach their limit, and writes continue without new readers.
			if i%6 == 0 {
				loaded, done := context.WithTimeout(writeCtx, 500*time.Millisecond)
				defer done()
				if slowReaders.TryGo(func() error { w.fillLate(writeCtx, s, group, done); return nil }) {
					<-loaded.Done()
				}
			} else {
				readers.TryGo(func() error { w.raceReads(writeCtx, s, group, pause); return nil })
				time.Sleep(randomDuration(random, 0, 20*time.Millisecond))
			}
			w.commitStatement(w.buildChange(random, group))
			return nil
		})
	}
	_, _, _ = writers.Wait(), readers.Wait(), slowReaders.Wait()
}

// buildChange returns a statement that changes group, and how many times to run it.
func (w *environment) buildChange(random *rand.Rand, group int) (statement string, repeatCount int) {
	low := group * groupSize
	id, shop := low+random.IntN(groupSize), group/groupsPerShop
	switch random.IntN(10) {
	case 0:
		return fmt.Sprintf("DELETE FROM products WHERE id = %d", id), 1
	case 1:
		var values []string
		for id := low; id < low+groupSize; id++ {
			values = append(values, fmt.Sprintf("(%d, %d, %d, %d)", id, group, shop, random.Int32()))
		}
		return "REPLACE INTO products VALUES " + strings.Join(values, ", "), 1
	case 2:
		return fmt.Sprintf("UPDATE products SET brand_id = %d - brand_id, shop_id = %d - shop_id WHERE id = %d", 2*group+1, 2*shop+1, id), 1
	case 3, 4:
		return fmt.Sprintf("UPDATE brands SET rating = rating + 1 WHERE id = %d", group), 1
	}
	// Half of all calls reach this statement. repeatCount lets half of those reach writeQuota.
	return fmt.Sprintf("UPDATE products SET price = price + 1 WHERE id IN (%d, %d, %d, %d)", low, low+1, low+2, low+3),
		1 + 4*int(w.writeQuota)/(countGroups()*groupSize)
}

// commitStatement runs statement repeatCount times in one transaction, and counts the changed rows on success. The
// outcome of a failed commit need not be known, because keys are compared with the actual rows.
func (w *environment) commitStatement(statement string, repeatCount int) {
	tx, err := w.db.Begin()
	if err != nil {
		return
	}
	defer tx.Rollback()
	result, err := tx.Exec(strings.Repeat(statement+";", repeatCount))
	if err != nil || tx.Commit() != nil {
		return
	}
	rowCount, _ := result.RowsAffected()
	w.writeCount.Add(min(rowCount, groupSize) * int64(repeatCount)) // REPLACE counts a row twice
}

// raceReads reads one product of group from every cache until the group's write has returned, and then once more. It
// first deletes the keys, as expiry would, so that fills are in flight when the write commits. It ignores errors,
// which the injected faults cause.
func (w *environment) raceReads(writeCtx context.Context, s *site, group int, pause time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	id := w.getReadProductID(group)
	product, page := cache.Key{id}, buildPageKeys(group / groupsPerShop)[0]
	load := w.newLoader(id, func(context.Context) { time.Sleep(pause) })
	var readers sync.WaitGroup
	for _, c := range s.caches {
		params := product
		read := func() { _, _ = c.reader.Get(ctx, params...) }
		switch c.name {
		case "top", "counter", "mirror":
			continue
		case "page":
			params = page
		case "fetched":
			read = func() { _, _ = c.reader.Fetch(ctx, load, id) }
		case "aside":
			read = func() { readCacheAside(ctx, s.client(), c.formatKey(product), load) }
		}
		readers.Go(func() {
			s.client().Del(writeCtx, c.formatKey(params))
			for read(); writeCtx.Err() == nil && ctx.Err() == nil; read() {
				time.Sleep(50 * time.Millisecond)
			}
			time.Sleep(100 * time.Millisecond)
			read()
		})
	}
	readers.Wait()
}

// fillLate simulates the slowest possible reader. It loads a product before the group's write, and stores it after the
// worker has applied that write.
func (w *environment) fillLate(writeCtx context.Context, s *site, group int, loaded func()) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	id, c := w.getReadProductID(group), s.getCache("fetched")
	s.client().Del(writeCtx, c.formatKey(cache.Key{id}))
	_, _ = c.reader.Fetch(ctx, w.newLoader(id, func(ctx context.Context) {
		loaded()
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		select {
		case <-writeCtx.Done():
			_ = s.deployment.Store.State.Wait(ctx, c.name)
		case <-ctx.Done():
		}
	}), id)
}

// getReadProductID returns the product of group that this round's readers read.
func (w *environment) getReadProductID(group int) int { return group*groupSize + w.round%groupSize }

// newLoader returns a function that selects product id, and calls delay before it returns the value.
func (w *environment) newLoader(id int, delay func(context.Context)) func(context.Context) (string, error) {
	return func(ctx context.Context) (value string, err error) {
		err = w.db.GetContext(ctx, &value, "SELECT "+productJSON+" FROM products WHERE id = ?", id)
		delay(ctx)
		if errors.Is(err, sql.ErrNoRows) {
			return "", cache.ErrNotFound
		}
		return value, err
	}
}

// setBeforeDeadline runs SET unless Redis's clock has passed the deadline. A client timeout is not sufficient, because
// a paused Redis runs a buffered SET whenever it resumes.
var setBeforeDeadline = redis.NewScript(`
local time = redis.call('TIME')
if time[1] * 1000 + time[2] / 1000 < tonumber(ARGV[2]) then redis.call('SET', KEYS[1], ARGV[1]) end
return 0`)

// readCacheAside simulates an application that does not use Freshet's client.
func readCacheAside(ctx context.Context, client redis.UniversalClient, key string, load func(context.Context) (string, error)) {
	if !errors.Is(client.Get(ctx, key).Err(), redis.Nil) {
		return
	}
	deadline := time.Now().Add(maxFillDuration)
	if value, err := load(ctx); err == nil {
		setBeforeDeadline.Run(ctx, client, []string{key}, value, deadline.UnixMilli())
	}
}

// runIncrements increments the counters through write-back until ctx is cancelled, while direct SQL adds to the same
// column. It returns when the outcome of every write is known.
func (w *environment) runIncrements(ctx context.Context, s *site) {
	var callers sync.WaitGroup
	for caller := range 4 {
		callers.Go(func() {
			random := w.newRandom(10 + caller)
			for n := 0; ctx.Err() == nil; n++ {
				id, delta := random.IntN(counterCount), 1+random.Int64N(1000)
				if n%20 == 19 {
					w.commitStatement(fmt.Sprintf("UPDATE counters SET views = views + 5, outside = outside + 5 WHERE id = %d", id), 1)
				}
				w.incrementCounter(s, id, delta, fmt.Sprintf("%d/%d/%d", w.round, caller, n))
				_, _ = s.getCache("counter").reader.Get(ctx, random.IntN(counterCount)) // a fill that races the flusher
				time.Sleep(20 * time.Millisecond)
			}
		})
	}
	callers.Wait()
}

// incrementCounter retries one write with its idempotency key until it is acknowledged.
func (w *environment) incrementCounter(s *site, id int, delta int64, key string) {
	write := cache.Write{Key: cache.Key{id}, Increment: cache.Values{"views": delta}, IdempotencyKey: key}
	for deadline := time.Now().Add(recoveryTimeout); w.t.Context().Err() == nil; time.Sleep(50 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(w.t.Context(), time.Second)
		err := s.getCache("counter").reader.Write(ctx, write)
		cancel()
		if err == nil {
			w.acknowledged[id].Add(delta)
			w.incrementCount.Add(1)
			return
		}
		if time.Now().After(deadline) {
			w.t.Errorf("write %s was never acknowledged: %v", key, err)
			return
		}
	}
}
