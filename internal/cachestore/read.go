package cachestore

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/freshet-cache/freshet/internal/redisconn"
)

// ReadRequest says what to read of one key.
type ReadRequest struct {
	Key  string
	Hash bool
	// StaleCopy reads the stale copy instead of the key.
	StaleCopy bool
	// WithMarker also reads the lease key and its TTL. WithTTL also reads the TTL of the key.
	WithMarker, WithTTL bool
	// Fields, unless nil, selects the fields of a hash to read.
	Fields []string
	// Limit, unless zero, is the maximum size of the value in bytes.
	Limit int
}

// ReadResult is the result of a ReadRequest. Found is false for a key of the wrong type, and for a hash
// that has none of the requested fields.
type ReadResult struct {
	Found bool
	// Oversized says that the value exceeds the Limit, and was not read.
	Oversized bool
	// Recent says that the lease key holds a recent-fill marker.
	Recent bool
	Text   string
	Fields map[string]string
	// TTL and RecentTTL are negative for a key that does not expire.
	TTL, RecentTTL time.Duration
	Err            error
}

// Get reads a string.
func (s *Store) Get(ctx context.Context, key string) ReadResult {
	text, err := s.pool.Client.Get(ctx, key).Result()
	return ReadResult{Found: err == nil, Text: text, Err: redisconn.IgnoreMissing(err)}
}

// Read reads keys in one round trip to each shard.
//
// A lease key is read before its key. In the opposite order, a fill between the two reads would pair
// the old value with the new recent-fill marker.
func (s *Store) Read(ctx context.Context, requests []ReadRequest) []ReadResult {
	r := readPipeline{ctx: ctx, pipe: s.pool.Client.Pipeline(), results: make([]ReadResult, len(requests)), disableMGET: s.IsCluster}
	for i := range requests {
		r.queueRead(&requests[i], &r.results[i])
	}
	r.flushStrings()
	_, _ = r.pipe.Exec(ctx) // each command keeps its own error
	for _, collect := range r.collectors {
		collect()
	}
	return r.results
}

// readPipeline holds the commands of one Read, and the callbacks that collect their replies.
type readPipeline struct {
	ctx        context.Context
	pipe       redis.Pipeliner
	results    []ReadResult
	collectors []func()

	disableMGET bool // in a cluster, where keys have different slots
	mget        []any
	targets     []stringTarget // of each name in mget
}

// stringTarget is the destination of a string's value.
type stringTarget struct {
	result   *ReadResult
	isMarker bool
}

func (p stringTarget) setText(text string) {
	if p.isMarker {
		p.result.Recent = text == markerRecent
	} else {
		p.result.Found, p.result.Text = true, text
	}
}

func (r *readPipeline) queueRead(request *ReadRequest, result *ReadResult) {
	name := request.Key
	if request.StaleCopy {
		name = buildAuxKey(staleCopyPrefix, name)
	}
	if request.WithTTL {
		r.queueTTL(name, result, &result.TTL)
	}
	if request.WithMarker {
		r.queueTTL(LeaseKey(name), result, &result.RecentTTL)
		r.queueString(LeaseKey(name), stringTarget{result, true}, request.Hash || request.Limit > 0)
	}
	switch {
	case request.Limit > 0:
		r.queueLimited(name, request, result)
	case !request.Hash:
		r.queueString(name, stringTarget{result, false}, false)
	case request.Fields == nil:
		reply := r.pipe.HGetAll(r.ctx, name)
		r.onSuccess(reply, result, func() { result.Fields, result.Found = reply.Val(), len(reply.Val()) > 0 })
	default:
		reply := r.pipe.HMGet(r.ctx, name, request.Fields...)
		r.onSuccess(reply, result, func() {
			result.Fields = make(map[string]string, len(request.Fields))
			for i, value := range reply.Val() {
				if text, ok := value.(string); ok {
					result.Fields[request.Fields[i]], result.Found = text, true
				}
			}
		})
	}
}

func (r *readPipeline) queueTTL(name string, result *ReadResult, ttl *time.Duration) {
	reply := r.pipe.PTTL(r.ctx, name)
	r.onSuccess(reply, result, func() {
		*ttl = reply.Val()
		if *ttl == -2 { // PTTL returns -2 for a missing key
			*ttl = 0
		}
	})
}

// queueString adds name to the pending MGET, or queues a GET if immediate is set or MGET is disabled.
func (r *readPipeline) queueString(name string, target stringTarget, immediate bool) {
	if immediate || r.disableMGET {
		reply := r.pipe.Get(r.ctx, name)
		r.onSuccess(reply, target.result, func() { target.setText(reply.Val()) })
		return
	}
	if r.mget == nil {
		capacity := min(len(r.results), redisconn.MaxGroupSize)
		r.mget, r.targets = append(make([]any, 0, 1+capacity), "mget"), make([]stringTarget, 0, capacity)
	}
	r.mget, r.targets = append(r.mget, name), append(r.targets, target)
	if len(r.targets) == redisconn.MaxGroupSize {
		r.flushStrings()
	}
}

func (r *readPipeline) flushStrings() {
	if r.mget == nil {
		return
	}
	reply, targets := redis.NewSliceCmd(r.ctx, r.mget...), r.targets
	_ = r.pipe.Process(r.ctx, reply) // only queues
	r.mget, r.targets = nil, nil
	r.collectors = append(r.collectors, func() {
		values, err := reply.Result()
		for i, target := range targets {
			if err != nil {
				target.result.Err = err
			} else if text, ok := values[i].(string); ok {
				target.setText(text)
			}
		}
	})
}

// onSuccess registers callback, which runs after the pipeline if the command has succeeded.
func (r *readPipeline) onSuccess(reply redis.Cmder, result *ReadResult, callback func()) {
	r.collectors = append(r.collectors, func() {
		if err := reply.Err(); err == nil {
			callback()
		} else if redisconn.IgnoreMissing(err) != nil {
			result.Err = err
		}
	})
}
