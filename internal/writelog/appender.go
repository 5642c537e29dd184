package writelog

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/freshet-cache/freshet/internal/redisconn"
)

const (
	// topologyRefreshInterval is how often an appender reads the masters and their durability settings.
	topologyRefreshInterval = time.Second
	// replicaLossDelay is how long a master that has lost its replicas is refused durable writes. The
	// cause may be a failover that the master has not yet detected.
	replicaLossDelay = 15 * time.Second
	// clusterRefreshTimeout limits a topology refresh in a cluster, where the queried node may be a hung
	// shard that the appender does not write to. It doubles with each consecutive failure, up to
	// redisconn.IOTimeout.
	clusterRefreshTimeout = 500 * time.Millisecond
)

var errReplicasLost = errors.New("the Redis master has just lost its replicas, perhaps to a failover")

// Appender adds batches to logs. It has its own connections, because WAIT and WAITAOF cover only the
// connection that they are sent on, and because it must control every retry. It retains each Logged
// batch until Verify finds it flushed. It is not safe for concurrent use.
type Appender struct {
	// Log receives a record of each resend.
	Log *slog.Logger

	pool    *redisconn.Pool
	durable bool

	id            WriterID
	sequence      uint64 // of the last call
	retained      map[Log]*retainedLog
	retainedBytes int

	session         *redisconn.Session
	refreshedAt     time.Time
	refreshFailures int
	ackModes        map[*redis.Client]ackMode
	replicaSeenAt   map[string]time.Time // when each master last had a replica
}

// NewAppender returns an appender that has not yet connected.
func (s *Store) NewAppender(durable bool) *Appender {
	a := &Appender{
		Log: slog.New(slog.DiscardHandler), pool: s.pool, durable: durable,
		retained: map[Log]*retainedLog{}, ackModes: map[*redis.Client]ackMode{}, replicaSeenAt: map[string]time.Time{},
	}
	_, _ = rand.Read(a.id[:]) // never fails
	return a
}

// Close closes the connections. The next Append opens new ones.
func (a *Appender) Close() {
	if a.session != nil {
		a.session.Close()
		a.session = nil
	}
}

// Append sends each batch once, and sets its Outcome. batches may hold at most one batch for each
// writer and log.
func (a *Appender) Append(ctx context.Context, batches []*Batch) {
	err := a.connect(ctx)
	byNode := map[*redis.Client][]*Batch{}
	for _, b := range batches {
		if err == nil {
			err = a.resendLost(ctx, b.Log)
		}
		b.Outcome, b.Err = Undetermined, err
		if err == nil {
			node := a.session.GetOwner(b.Log.slot)
			byNode[node] = append(byNode[node], b)
		}
	}
	var nodeAppends sync.WaitGroup
	for node, batches := range byNode {
		switch mode, err := a.getAckMode(ctx, node); {
		case err != nil:
			for _, b := range batches {
				b.Err = err
			}
		case len(byNode) == 1:
			appendToNode(ctx, node, mode, batches, a.buildCalls(batches))
		default:
			calls := a.buildCalls(batches)
			nodeAppends.Go(func() { appendToNode(ctx, node, mode, batches, calls) })
		}
	}
	nodeAppends.Wait()
	if slices.ContainsFunc(batches, func(b *Batch) bool { return b.Err != nil }) {
		a.Close()
	}
	for _, b := range batches {
		if b.Outcome == Logged {
			a.retainBatch(b)
		}
	}
	for _, b := range batches {
		if b.Outcome == outOfSequence {
			b.Outcome, b.Err = Undetermined, errOutOfSequence
			if retained := a.retained[b.Log]; retained != nil {
				retained.lost = true
			}
		}
	}
}

// buildCalls returns a call for each batch, and on a cluster one more that registers
// their logs. Each requires the preceding call on its log, so that a FLUSHALL between
// two calls of one pipeline is detected as well.
func (a *Appender) buildCalls(batches []*Batch) []*redisconn.Call {
	calls, previous := make([]*redisconn.Call, len(batches), len(batches)+2), map[Log]uint64{}
	var added []Log
	for i, b := range batches {
		if _, ok := previous[b.Log]; !ok {
			previous[b.Log] = a.retained[b.Log].lastSequence()
			if previous[b.Log] == 0 {
				added = append(added, b.Log)
			}
		}
		a.sequence++
		b.sequence = a.sequence
		calls[i], previous[b.Log] = b.buildCall(a.id, previous[b.Log]), b.sequence
	}
	return append(calls, buildRegistrations(a.session, added)...)
}

func (a *Appender) connect(ctx context.Context) (err error) {
	if a.session != nil && time.Since(a.refreshedAt) < topologyRefreshInterval {
		return nil
	}
	clear(a.ackModes)
	if a.pool.IsCluster {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, min(clusterRefreshTimeout<<min(a.refreshFailures, 4), redisconn.IOTimeout))
		defer cancel()
	}
	if a.session == nil || a.session.RefreshTopology(ctx) != nil {
		a.Close()
		a.session, err = a.pool.OpenSession(ctx)
	}
	a.refreshFailures++
	if err == nil {
		a.refreshFailures = 0
	}
	a.refreshedAt = time.Now() // after the refresh, or a slow one would trigger the next at once
	return err
}

func (a *Appender) getAckMode(ctx context.Context, node *redis.Client) (ackMode, error) {
	if mode, ok := a.ackModes[node]; ok || !a.durable {
		return mode, nil
	}
	mode, err := detectAckMode(ctx, node)
	switch addr := node.Options().Addr; {
	case err != nil:
		return 0, err
	case mode == ackOnReplica:
		a.replicaSeenAt[addr] = time.Now()
	case time.Since(a.replicaSeenAt[addr]) < replicaLossDelay:
		return 0, errReplicasLost
	default:
		if err := a.pool.ConfirmMaster(ctx, addr); err != nil {
			return 0, err
		}
	}
	a.ackModes[node] = mode
	return mode, nil
}

// appendToNode sends the batches' calls, and one wait for all of them, in one round trip.
func appendToNode(ctx context.Context, node *redis.Client, mode ackMode, batches []*Batch, calls []*redisconn.Call) {
	wait := mode.buildWaitCall()
	if wait != nil {
		calls = append(calls, wait)
	}
	redisconn.SendPipeline(ctx, node.Pipeline(), calls)
	if redis.HasErrorPrefix(calls[0].Reply.Err(), "NOSCRIPT") {
		calls[0].Args[0], calls[0].Args[1] = "eval", appendScript.Source
		for i, b := range batches { // another client may have loaded the script meanwhile
			b.MaybeLogged = b.MaybeLogged || !redisconn.IsServerError(calls[i].Reply.Err())
		}
		redisconn.SendPipeline(ctx, node.Pipeline(), calls)
	}
	for i, b := range batches {
		reply, err := calls[i].Reply.Slice()
		if err != nil {
			b.Err, b.MaybeLogged = err, b.MaybeLogged || !redisconn.IsServerError(err)
			continue
		}
		b.parseReply(reply)
		if b.Outcome == Logged && wait != nil {
			b.Err = checkWaitReply(wait)
			if b.Err != nil {
				b.Outcome, b.MaybeLogged = Undetermined, true
			}
		}
	}
}
