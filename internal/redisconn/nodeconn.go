package redisconn

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/freshet-cache/freshet/internal/share"
)

// nodeConn is a pinned connection to one Redis process, or a pair of them. Each connection has at most
// one pipeline in flight; calls that arrive meanwhile are batched into the next pipeline.
type nodeConn struct {
	*redis.Client
	second       *redis.Client // nil unless paired
	available    chan *redis.Client
	getConnCount func() int // connects on its first call
	// failure is the first connection error, after which no call is sent. Scans use the first connection
	// directly, and their errors fail only the scan.
	failure atomic.Pointer[error]
	batcher share.Batcher[*Call, struct{}]
}

func newNodeConn(client, second *redis.Client) *nodeConn {
	n := &nodeConn{Client: client, second: second, available: make(chan *redis.Client, 2)}
	n.getConnCount, n.batcher.Process = sync.OnceValue(n.connect), n.execPipeline
	return n
}

// connect returns the number of usable connections. It uses the second only if both have the same run
// ID. The address can move to another process between the two dials, and the evictions and their
// checkpoint would then be written to different processes.
func (n *nodeConn) connect() int {
	n.available <- n.Client
	if n.second == nil {
		return 1
	}
	if id, _ := readRunID(context.Background(), n.second); id != "" {
		first, err := readRunID(context.Background(), n.Client)
		if n.recordFailure(err); first == id {
			n.available <- n.second
			return 2
		}
	}
	n.second.Close()
	return 1
}

// recordFailure marks the connection as failed, unless err is nil or an error reply from Redis.
func (n *nodeConn) recordFailure(err error) {
	if err != nil && !IsServerError(err) {
		cause := err // so that only a failure allocates
		n.failure.CompareAndSwap(nil, &cause)
	}
}

func (n *nodeConn) close() {
	n.Close()
	if n.second != nil {
		n.second.Close()
	}
}

// send sets the Reply of each call. The calls are sent in order, in one pipeline.
func (n *nodeConn) send(ctx context.Context, calls []*Call) {
	err, connCount := ctx.Err(), 0
	if err == nil {
		connCount = n.getConnCount()
	}
	if failure := n.failure.Load(); failure != nil {
		err = *failure
	}
	switch {
	case err != nil:
		for _, c := range calls {
			c.newReply(ctx).SetErr(err)
		}
	case n.batcher.TryAcquire(connCount):
		defer n.batcher.Release()
		n.execPipeline(calls)
	default:
		batch, _ := n.batcher.Join(calls...)
		<-batch.Done
	}
}

// execPipeline takes no context, because a cancellation would close the connection for all callers.
func (n *nodeConn) execPipeline(calls []*Call) (done struct{}) {
	connection := <-n.available
	SendPipeline(context.Background(), connection.Pipeline(), calls)
	n.recordFailure(calls[len(calls)-1].Reply.Err())
	n.available <- connection
	return done
}
