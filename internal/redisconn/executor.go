package redisconn

import (
	"context"
	"slices"

	"github.com/redis/go-redis/v9"
)

// MaxGroupSize is the maximum number of keys in one command or script. It bounds how long one command
// blocks Redis.
const MaxGroupSize = 256

// Executor runs commands and scripts, through a Pool or a Session's pinned connections.
type Executor struct {
	Namespace string
	IsCluster bool
	// Send runs the calls, following cluster redirects, and sets the Reply of each.
	Send func(context.Context, []*Call)
}

// Call is one command, on keys of one slot.
type Call struct {
	Slot          int
	Args          []any
	script        *Script // set if Args is an EVALSHA
	NoRetry       bool    // go-redis must not repeat it
	Prerequisites []*Call // QueryGroups sends these before the call
	Reply         *redis.Cmd
}

// newReply resets c.Reply and returns the command that fills it.
func (c *Call) newReply(ctx context.Context) redis.Cmder {
	c.Reply = redis.NewCmd(ctx, c.Args...)
	if c.NoRetry {
		return noRetryCmd{c.Reply}
	}
	return c.Reply
}

// SendPipeline sends calls on pipe in one round trip, and sets the Reply of each.
func SendPipeline(ctx context.Context, pipe redis.Pipeliner, calls []*Call) {
	for _, c := range calls {
		_ = pipe.Process(ctx, c.newReply(ctx)) // only queues
	}
	_, _ = pipe.Exec(ctx) // each call keeps its own error
}

// Script is a Lua script.
type Script struct {
	Source string
	hash   any
}

// NewScript returns a script that is called by the SHA-1 of source.
func NewScript(source string) *Script {
	return &Script{Source: source, hash: redis.NewScript(source).Hash()}
}

// StartCall returns an incomplete call. The caller appends keyCount keys to its Args, and then the
// arguments; argCount is only a capacity hint.
func (s *Script) StartCall(slot, keyCount, argCount int) *Call {
	args := append(make([]any, 0, 3+keyCount+argCount), "evalsha", s.hash, keyCount)
	return &Call{Slot: slot, Args: args, script: s}
}

// NewCall returns a complete call. All keys must be in one slot.
func (s *Script) NewCall(keys []string, arguments ...any) *Call {
	c := s.StartCall(GetSlot(keys[0]), len(keys), len(arguments))
	for _, key := range keys {
		c.Args = append(c.Args, key)
	}
	c.Args = append(c.Args, arguments...)
	return c
}

// Run sends calls and returns the first error among them. After NOSCRIPT it repeats the call with EVAL.
func (executor Executor) Run(ctx context.Context, calls ...*Call) error {
	if len(calls) == 0 {
		return nil
	}
	executor.Send(ctx, calls)
	var uncached []*Call
	for _, c := range calls {
		if c.script != nil && redis.HasErrorPrefix(c.Reply.Err(), "NOSCRIPT") {
			c.Args[0], c.Args[1] = "eval", c.script.Source
			uncached = append(uncached, c)
		}
	}
	if len(uncached) > 0 {
		executor.Send(ctx, uncached)
	}
	for _, c := range calls {
		if err := c.Reply.Err(); err != nil && err != redis.Nil { //nolint:errorlint // never wrapped
			return err
		}
	}
	return nil
}

// QueryGroups sends one call from buildCall for each group of keys, and returns one result for each
// key. parseResult receives the group's reply and the key's index within the group.
func QueryGroups[T any](ctx context.Context, executor Executor, keys []string, buildCall func(KeyGroup) *Call, parseResult func(reply any, i int) T) ([]T, error) {
	groups := executor.GroupKeys(keys)
	calls := make([]*Call, len(groups))
	var prerequisites []*Call
	for i, g := range groups {
		calls[i] = buildCall(g)
		prerequisites = append(prerequisites, calls[i].Prerequisites...)
	}
	if err := executor.Run(ctx, append(prerequisites, calls...)...); err != nil {
		return nil, err
	}
	results := make([]T, len(keys))
	for i, g := range groups {
		for j, index := range g.Indexes {
			results[index] = parseResult(calls[i].Reply.Val(), j)
		}
	}
	return results, nil
}

// KeyGroup is a set of keys that can share one command, as indexes into a list of keys.
type KeyGroup struct {
	Slot    int
	Indexes []int
}

// GroupKeys splits keys into groups of at most MaxGroupSize. In a cluster, each group has a single
// slot.
func (executor Executor) GroupKeys(keys []string) []KeyGroup {
	// Each entry is slot*len(keys) + index, so that sorting the integers groups the keys by slot.
	order := make([]int, len(keys))
	for i, key := range keys {
		order[i] = i
		if executor.IsCluster {
			order[i] += GetSlot(key) * len(keys)
		}
	}
	if executor.IsCluster {
		slices.Sort(order)
	}
	var groups []KeyGroup
	for start := 0; start < len(order); {
		slot, end := order[start]/len(keys), start
		for ; end < len(order) && end-start < MaxGroupSize && order[end]/len(keys) == slot; end++ {
			order[end] %= len(keys)
		}
		groups = append(groups, KeyGroup{slot, order[start:end]})
		start = end
	}
	return groups
}

// ReservedPrefix starts the name of every key that Freshet keeps for itself.
const ReservedPrefix = "freshet:"

// StateKey returns the key that holds the named state of the namespace. The "ns:" segment prevents a
// collision with lease keys and other auxiliary keys, whatever the namespace is called.
func (executor Executor) StateKey(name string) string {
	return ReservedPrefix + "ns:" + executor.Namespace + ":" + name
}

// noRetryCmd is a command that go-redis never retries, regardless of the client's options.
type noRetryCmd struct{ *redis.Cmd }

func (noRetryCmd) NoRetry() bool { return true }
