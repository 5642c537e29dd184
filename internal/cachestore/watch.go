package cachestore

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/redisconn"
)

const (
	invalidationChannel = "__redis__:invalidate"
	watchPingInterval   = time.Second
	// watchReadTimeout bounds the time to detect a dead connection.
	watchReadTimeout = 3 * time.Second
)

// Watch reports every write to, and deletion of, keys with given prefixes, by broadcast CLIENT TRACKING
// on every master. It never reconnects: it ends as soon as it may have missed an invalidation message.
type Watch struct {
	pool          *redisconn.Pool
	masters       []string
	ctx           context.Context
	stop          context.CancelCauseFunc
	group         *errgroup.Group
	pingCount     atomic.Int64
	subscriptions []*nodeSubscription
}

// nodeSubscription receives the invalidation messages of one master.
type nodeSubscription struct {
	pubSub *redis.PubSub

	mu           sync.Mutex
	lastPong     int64         // the highest ping number answered
	pongReceived chan struct{} // closed and replaced at each pong
}

// Watch subscribes to changes of the keys with prefixes. It calls onChange, possibly concurrently, with
// users' keys. withFills adds the keys whose lease keys changed. The caller must Close the watch.
func (s *Store) Watch(ctx context.Context, prefixes []string, withFills bool, onChange func(keys []string)) (*Watch, error) {
	masters, err := s.pool.ListMasters(ctx)
	if err != nil {
		return nil, err
	}
	w := &Watch{pool: s.pool, masters: masters}
	ctx, w.stop = context.WithCancelCause(ctx)
	w.group, w.ctx = errgroup.WithContext(ctx)
	for _, addr := range masters {
		if err := w.subscribeNode(addr, buildTrackingArgs(prefixes, withFills), onChange); err != nil {
			w.Close()
			return nil, fmt.Errorf("turning on CLIENT TRACKING: %w", err)
		}
	}
	w.runPeriodically(watchPingInterval, func() { w.stopOnError(w.Barrier(w.ctx)) })
	w.runPeriodically(watchPingInterval, func() { _ = w.CheckMasters(w.ctx) }) // if the topology cannot be read, keep the current masters
	return w, nil
}

// buildTrackingArgs omits each prefix that a shorter one covers, because Redis rejects overlapping
// prefixes.
func buildTrackingArgs(prefixes []string, withFills bool) (args []any) {
	all := slices.Clone(prefixes)
	if withFills {
		for _, prefix := range prefixes {
			all = append(all, buildLeaseKeyPrefixes(prefix)...)
		}
	}
	slices.Sort(all)
	var last string
	for i, prefix := range all {
		if i == 0 || !strings.HasPrefix(prefix, last) {
			args, last = append(args, "prefix", prefix), prefix
		}
	}
	return args
}

func (w *Watch) subscribeNode(addr string, prefixes []any, onChange func([]string)) error {
	client, err := w.pool.NewPinnedClient(addr, func(ctx context.Context, conn *redis.Conn) error {
		id, err := conn.ClientID(ctx).Result()
		if err != nil {
			return err
		}
		return conn.Do(ctx, append([]any{"client", "tracking", "on", "redirect", id, "bcast"}, prefixes...)...).Err()
	})
	if err != nil {
		return err
	}
	node := &nodeSubscription{pubSub: client.Subscribe(w.ctx), pongReceived: make(chan struct{})}
	w.group.Go(func() error {
		<-w.ctx.Done()
		node.pubSub.Close()
		client.Close()
		return nil
	})
	if err := node.pubSub.Subscribe(w.ctx, invalidationChannel); err != nil {
		return err
	}
	if _, err := node.pubSub.ReceiveTimeout(w.ctx, watchReadTimeout); err != nil {
		return err
	}
	w.subscriptions = append(w.subscriptions, node)
	w.group.Go(func() error { return node.receiveMessages(w.ctx, onChange) })
	return nil
}

// receiveMessages runs until an error. FLUSHALL causes one too, because its message names no keys.
func (node *nodeSubscription) receiveMessages(ctx context.Context, onChange func([]string)) error {
	for {
		message, err := node.pubSub.ReceiveTimeout(ctx, watchReadTimeout)
		if err != nil {
			return fmt.Errorf("listening for changed keys: %w", err)
		}
		switch m := message.(type) {
		case *redis.Message:
			onChange(parseUserKeys(m.PayloadSlice))
		case *redis.Pong:
			ping, _ := strconv.ParseInt(m.Payload, 10, 64)
			node.mu.Lock()
			node.lastPong = max(node.lastPong, ping)
			close(node.pongReceived)
			node.pongReceived = make(chan struct{})
			node.mu.Unlock()
		}
	}
}

// runPeriodically runs task every interval until the watch ends.
func (w *Watch) runPeriodically(interval time.Duration, task func()) {
	w.group.Go(func() error {
		for idle.Sleep(w.ctx, interval) {
			task()
		}
		return nil
	})
}

// stopOnError ends the watch, unless err is nil.
func (w *Watch) stopOnError(err error) {
	if err != nil {
		w.stop(err)
	}
}

// CheckMasters returns nil if the masters are still those that the watch subscribes to, and ends the
// watch if one was added or removed. Barrier cannot detect that: a demoted master still answers pings,
// but does not report the writes to its successor.
func (w *Watch) CheckMasters(ctx context.Context) error {
	current, err := w.pool.ListMasters(ctx)
	if err == nil && !slices.Equal(current, w.masters) {
		err = redisconn.ErrFailover
		w.stop(err)
	}
	return err
}

// Barrier returns once every write that Redis had acknowledged before the call has been passed to
// onChange.
func (w *Watch) Barrier(ctx context.Context) error {
	ping := w.pingCount.Add(1)
	for _, node := range w.subscriptions {
		if err := node.pubSub.Ping(ctx, strconv.FormatInt(ping, 10)); err != nil {
			return err
		}
	}
	for _, node := range w.subscriptions {
		for {
			node.mu.Lock()
			lastPong, pongReceived := node.lastPong, node.pongReceived
			node.mu.Unlock()
			if lastPong >= ping {
				break
			}
			select {
			case <-pongReceived:
			case <-ctx.Done():
				return ctx.Err()
			case <-w.ctx.Done():
				return w.Err()
			}
		}
	}
	return w.Err()
}

// Done is closed when the watch has ended.
func (w *Watch) Done() <-chan struct{} { return w.ctx.Done() }

// Err says why the watch ended, or is nil.
func (w *Watch) Err() error { return context.Cause(w.ctx) }

// Close ends the watch and waits for its goroutines.
func (w *Watch) Close() {
	w.stop(nil)
	_ = w.group.Wait() // Err has the cause
}
