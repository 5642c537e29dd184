package redisconn

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
)

// ErrShardDown is the error of a call to a shard that was down when the session was opened. Evictions
// and scans skip such a shard, so that the others stay fresh. The session saves no checkpoint, so the
// next session replays the changes that the shard has missed.
var ErrShardDown = errors.New("a shard of the Redis cluster is down")

// excludeDownShards pings every shard and sets s.downShards. It fails if every shard is down.
func (s *Session) excludeDownShards(ctx context.Context) error {
	shards := s.GetTopology()
	failures := make([]error, len(shards))
	var pings sync.WaitGroup
	for i, shard := range shards {
		pings.Go(func() {
			// The first connection to a new process is closed; see [endpoint].
			failures[i] = s.Pool.pingNewConnection(ctx, shard.Addr)
			if errors.Is(failures[i], io.EOF) {
				failures[i] = s.Pool.pingNewConnection(ctx, shard.Addr)
			}
		})
	}
	pings.Wait()
	if !slices.Contains(failures, nil) {
		return failures[0]
	}
	for i, shard := range shards {
		if failures[i] != nil {
			s.downShards = append(s.downShards, shard)
			s.nodes[shard.Addr].failure.Store(&ErrShardDown)
		}
	}
	return nil
}

// OutageError returns an ErrShardDown that lists the excluded shards, or nil if there are none.
func (s *Session) OutageError() error {
	if len(s.downShards) == 0 {
		return nil
	}
	return fmt.Errorf("%w: %s; the other shards are kept fresh, and the checkpoint does not advance", ErrShardDown, strings.Join(s.downShards.listAddrs(), ", "))
}

// CheckDownShards returns an error if an excluded shard is reachable again.
func (s *Session) CheckDownShards(ctx context.Context) error {
	for _, shard := range s.downShards {
		if s.Pool.pingNewConnection(ctx, shard.Addr) == nil {
			return fmt.Errorf("the Redis shard %s answers again", shard.Addr)
		}
	}
	return nil
}

// IsDown reports whether the session excludes the shard at addr.
func (s *Session) IsDown(addr string) bool { return s.downShards.hasAddr(addr) }

// HasUncheckpointedNodes reports whether the session has work for a node that stores no
// checkpoint: a shard that is down, or a node that only a redirect has led to.
func (s *Session) HasUncheckpointedNodes() bool {
	return len(s.downShards) > 0 || len(s.listRedirectNodes()) > 0
}
