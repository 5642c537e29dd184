package workerstate

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/freshet-cache/freshet/internal/redisconn"
)

// stateFormat is the format version of checkpoints, heartbeats and source manifests.
const stateFormat = 1

// manifestInterval is how often the manifest is written again, since Redis may evict it.
const manifestInterval = time.Second

// errStateLost means that a shard's fence does not hold the value that the CheckpointWriter last wrote.
var errStateLost = errors.New("the checkpoint changed under this worker: Redis was flushed or lost writes, or another worker took over")

// Checkpoint says that a shard has applied every change of a stream up to Position.
type Checkpoint struct {
	Position string            `json:"position"`
	Caches   map[string]string `json:"caches"` // a fingerprint by name
}

type storedCheckpoint struct {
	Format int    `json:"format"`
	Slots  string `json:"slots"`
	Checkpoint
}

// RecoveredStream is the saved state of one stream, read from all shards.
type RecoveredStream struct {
	// Checkpoints has one checkpoint for each shard. It is empty if any is missing, has an unknown format,
	// or was written under another slot assignment.
	Checkpoints []Checkpoint
	// Seen reports whether any shard has a checkpoint field for the stream.
	Seen bool
}

// CheckpointWriter writes one source's checkpoints and heartbeats on every shard of a
// session. It is not safe for concurrent use.
type CheckpointWriter struct {
	session      *redisconn.Session
	fenceField   string            // shows whether a shard has kept the last write; empty without streams
	id           string            // the unique prefix of this writer's fence values
	sourceFields map[string]string // source manifest fields, included in every write
	slotDigest   string
	shards       []*shardState

	manifestField, manifest, manifestDigest string
}

// shardState is the state of a CheckpointWriter on one shard.
type shardState struct {
	redisconn.Shard
	writeCount  int               // since the shard was claimed
	checkpoints map[string]string // encoded, by hash field
	redisClock  time.Time         // the shard's TIME in the last reply
	localClock  time.Time         // the local time after that reply, so never earlier than the TIME call

	nextManifestAt time.Time
}

// writeCheckpointScript takes the checkpoint and heartbeat hashes. Its arguments are:
//
//   - the fence field, or "" for no fence;
//   - the expected fence value, or "" to claim the fence;
//   - the next fence value;
//   - the number of checkpoint arguments, and those field-value pairs;
//   - the heartbeat's field-value pairs. The value "" deletes a field, and "?" reserves it.
var writeCheckpointScript = redisconn.NewScript(`#!lua flags=allow-oom
if ARGV[1] ~= '' then
  if ARGV[2] ~= '' and redis.call('HGET', KEYS[1], ARGV[1]) ~= ARGV[2] then return false end
  redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
end
local last = 4 + ARGV[4]
for i = 5, last, 2 do redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1]) end
for i = last + 1, #ARGV, 2 do
  if ARGV[i + 1] == '' then
    redis.call('HDEL', KEYS[2], ARGV[i])
  else
    redis.call(ARGV[i + 1] == '?' and 'HSETNX' or 'HSET', KEYS[2], ARGV[i], ARGV[i + 1])
  end
end
return {redis.call('TIME'), ARGV[2] == '' and redis.call('HGETALL', KEYS[1]) or {}}
`)

// OpenCheckpointWriter claims the fence of ownStreams on every shard, and returns their checkpoints.
func OpenCheckpointWriter(ctx context.Context, s *redisconn.Session, source SourceManifest, ownStreams []string) (*CheckpointWriter, map[string]RecoveredStream, error) {
	w := &CheckpointWriter{session: s, id: rand.Text(), sourceFields: source.buildFields()}
	if len(ownStreams) > 0 {
		w.fenceField, w.manifestField, w.manifest = "fence:"+slices.Min(ownStreams), manifestPrefix+slices.Min(ownStreams), encodeJSON(source.Manifest)
		w.manifestDigest = digestManifest(w.manifest)
	}
	w.syncShards()
	err := w.forEachShard(func(state *shardState) (err error) {
		state.checkpoints, err = w.writeShard(ctx, state, nil, nil)
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	recovered := map[string]RecoveredStream{}
	for _, stream := range ownStreams {
		recovered[stream] = w.recoverStream(stream)
	}
	return w, recovered, nil
}

func (w *CheckpointWriter) recoverStream(stream string) (r RecoveredStream) {
	for _, state := range w.shards {
		text, seen := state.checkpoints[checkpointField(stream)]
		r.Seen = r.Seen || seen
		c, ok := decodeCheckpoint(text)
		if ok && c.Slots == w.slotDigest {
			r.Checkpoints = append(r.Checkpoints, c.Checkpoint)
		} else if ok && state == w.shards[0] && c.Slots == w.session.GetTopology().Digest() {
			// An earlier release kept a single checkpoint in a cluster with one master.
			return RecoveredStream{Checkpoints: []Checkpoint{c.Checkpoint}, Seen: true}
		}
	}
	if len(r.Checkpoints) < len(w.shards) {
		r.Checkpoints = nil
	}
	return r
}

// forEachShard calls write for all shards concurrently, and returns the first error.
func (w *CheckpointWriter) forEachShard(write func(*shardState) error) error {
	var others errgroup.Group
	for _, state := range w.shards[1:] {
		others.Go(func() error { return write(state) })
	}
	return cmp.Or(write(w.shards[0]), others.Wait())
}

func checkpointField(stream string) string { return "stream:" + stream }

func decodeCheckpoint(text string) (c storedCheckpoint, ok bool) {
	err := json.Unmarshal([]byte(text), &c)
	return c, err == nil && c.Format == stateFormat
}

// syncShards rebuilds w.shards if the session's slot assignment has changed. The session has never
// reconnected, so every change applied on the old shards is also applied on the new ones.
func (w *CheckpointWriter) syncShards() {
	shards := w.session.Pool.GetStateShards(w.session.GetTopology())
	if slotDigest := shards.Digest(); slotDigest != w.slotDigest {
		w.slotDigest, w.shards = slotDigest, nil
		for _, shard := range shards {
			if !w.session.IsDown(shard.Addr) {
				w.shards = append(w.shards, &shardState{Shard: shard, checkpoints: map[string]string{}})
			}
		}
	}
}

// Save writes checkpoints and heartbeats, both keyed by stream. Redis must have acknowledged, on the
// writer's session, all the work that they cover.
func (w *CheckpointWriter) Save(ctx context.Context, checkpoints map[string]Checkpoint, heartbeats map[string]Heartbeat) error {
	// A node reached only by a redirect stores no checkpoint, so lost writes on it are undetectable. Save
	// no checkpoint until it becomes a shard, nor while a shard is down and misses changes.
	if w.session.HasUncheckpointedNodes() {
		checkpoints = nil
	}
	w.syncShards()
	fields := map[string]string{}
	for stream, c := range checkpoints {
		fields[checkpointField(stream)] = encodeJSON(storedCheckpoint{stateFormat, w.slotDigest, c})
	}
	return w.forEachShard(func(state *shardState) error {
		_, err := w.writeShard(ctx, state, fields, heartbeats)
		// The slot of this shard's state is migrating. The checkpoint is written after the session has
		// refreshed its topology.
		if addr, _ := redisconn.ParseRedirect(err); addr != "" || redis.IsTryAgainError(err) {
			return nil
		}
		return err
	})
}

// RemoveCaches deletes caches from a stream's checkpoints, and resets its heartbeat.
func (w *CheckpointWriter) RemoveCaches(ctx context.Context, stream string, caches []string) error {
	return w.forEachShard(func(state *shardState) error {
		fields := map[string]string{}
		if c, ok := decodeCheckpoint(state.checkpoints[checkpointField(stream)]); ok {
			maps.DeleteFunc(c.Caches, func(name, _ string) bool { return slices.Contains(caches, name) })
			fields[checkpointField(stream)] = encodeJSON(c)
		}
		_, err := w.writeShard(ctx, state, fields, map[string]Heartbeat{stream: {}})
		return err
	})
}

// writeShard writes to one shard. On the first write, it returns the shard's checkpoint hash.
func (w *CheckpointWriter) writeShard(ctx context.Context, state *shardState, checkpoints map[string]string, heartbeats map[string]Heartbeat) (map[string]string, error) {
	var changed []any
	for field, text := range checkpoints {
		if state.checkpoints[field] != text {
			changed = append(changed, field, text)
		}
	}
	expected := ""
	if state.writeCount > 0 {
		expected = w.id + strconv.Itoa(state.writeCount)
	}
	args := append([]any{w.fenceField, expected, w.id + strconv.Itoa(state.writeCount+1), len(changed)}, changed...)
	for field, text := range w.sourceFields {
		args = append(args, field, text)
	}
	if now := time.Now(); w.manifest != "" && now.After(state.nextManifestAt) {
		args, state.nextManifestAt = append(args, w.manifestField, w.manifest), now.Add(manifestInterval)
	}
	if state.writeCount > 0 { // else the shard's clock is not known yet
		for stream, heartbeat := range heartbeats {
			args = append(args, heartbeatPrefix+stream, heartbeat.encode(state, w.manifestDigest))
		}
	}
	pool := w.session.Pool
	c := writeCheckpointScript.NewCall([]string{pool.ShardKey("checkpoint", state.Shard), pool.ShardKey("heartbeat", state.Shard)}, args...)
	node, err := w.session.GetNodeExecutor(state.Addr)
	if err == nil {
		err = node.Run(ctx, c)
	}
	if err != nil {
		return nil, fmt.Errorf("writing the checkpoint: %w", err)
	}
	if c.Reply.Val() == nil {
		return nil, errStateLost
	}
	clock, fields := parseTimedHash(c.Reply)
	state.writeCount, state.redisClock, state.localClock = state.writeCount+1, clock, time.Now()
	maps.Copy(state.checkpoints, checkpoints)
	return fields, nil
}

// toRedisTime converts a local time to the shard's clock; any error makes the result earlier. The
// clocks of two hosts are thus never compared, and a pause between computing a heartbeat and sending it
// does not advance the watermark.
func (state *shardState) toRedisTime(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return state.redisClock.Add(t.Sub(state.localClock)).UnixMicro()
}

// parseTimedHash reads a script's reply of TIME and HGETALL.
func parseTimedHash(reply *redis.Cmd) (time.Time, map[string]string) {
	parts := reply.Val().([]any)
	clock, pairs := parts[0].([]any), parts[1].([]any)
	seconds, _ := strconv.ParseInt(clock[0].(string), 10, 64)
	micros, _ := strconv.ParseInt(clock[1].(string), 10, 64)
	fields := make(map[string]string, len(pairs)/2)
	for pair := range slices.Chunk(pairs, 2) {
		fields[pair[0].(string)] = pair[1].(string)
	}
	return time.Unix(seconds, micros*1000), fields
}

// encodeJSON is for this package's own types, which always marshal.
func encodeJSON(v any) string {
	text, _ := json.Marshal(v)
	return string(text)
}
