package workerstate

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/redisconn"
)

// heartbeatReader holds the configuration that heartbeats must cover, and the state kept between reads.
type heartbeatReader struct {
	mu        sync.Mutex
	expected  Manifest // with no caches, any manifest is accepted
	server    mysqldb.Identity
	manifests map[string]parsedManifest // by stored text
	clocks    map[[2]string]*clockCheck // by shard and stream
}

type parsedManifest struct {
	Manifest
	digest string
}

// maxParsedManifests bounds heartbeatReader.manifests as configurations change.
const maxParsedManifests = 64

// ExpectCaches makes Wait and ReadFreshness accept only a heartbeat whose manifest matches expected.
func (s *Store) ExpectCaches(expected Manifest) {
	s.reader.mu.Lock()
	defer s.reader.mu.Unlock()
	s.reader.expected = expected
}

// ExpectServer makes Wait and ReadFreshness accept only a heartbeat that covers server, the MySQL
// server that this process loads from. The zero Identity, for an unreachable server, matches any.
func (s *Store) ExpectServer(server mysqldb.Identity) {
	s.reader.mu.Lock()
	defer s.reader.mu.Unlock()
	s.reader.server = server
}

// shardHeartbeat is the parsed heartbeat hash of one shard. Its times are in microseconds by the
// shard's clock.
type shardHeartbeat struct {
	now        int64
	streams    []storedHeartbeat
	watermarks map[string]int64 // by cache; absent if no worker follows it
	uncovered  map[string]*CoverageError
	broken     []string
}

var readHeartbeatScript = redisconn.NewScript(`#!lua flags=no-writes
return {redis.call('TIME'), redis.call('HGETALL', KEYS[1])}
`)

// readHeartbeats returns each shard's heartbeat by its Redis key. After an error, it returns those of
// the shards that replied.
func (s *Store) readHeartbeats(ctx context.Context) (map[string]shardHeartbeat, error) {
	shards := redisconn.Topology{{}}
	if s.IsCluster {
		masters, err := s.pool.ReadTopology(ctx)
		if err != nil {
			return nil, err
		}
		s.pool.RecordMasters(masters)
		shards = s.pool.GetStateShards(masters)
	}
	calls := make([]*redisconn.Call, len(shards))
	for i, shard := range shards {
		calls[i] = readHeartbeatScript.NewCall([]string{s.pool.ShardKey("heartbeat", shard)})
	}
	request := requestSpan{start: time.Now()}
	err := s.Run(ctx, calls...)
	if err != nil {
		err = fmt.Errorf("reading the worker's heartbeat: %w", err)
	}
	request.end = time.Now()
	byShard := map[string]shardHeartbeat{}
	for i, shard := range shards {
		if key := s.pool.ShardKey("heartbeat", shard); calls[i].Reply.Err() == nil {
			now, fields := parseTimedHash(calls[i].Reply)
			byShard[key] = s.reader.parseShardHeartbeat(key, request, now.UnixMicro(), fields)
		}
	}
	return byShard, err
}

// parseShardHeartbeat computes the minimum watermark over all streams for each cache that every source
// follows, and checks that the streams cover the expected caches.
func (r *heartbeatReader) parseShardHeartbeat(shard string, request requestSpan, now int64, fields map[string]string) shardHeartbeat {
	r.mu.Lock()
	defer r.mu.Unlock()
	state := shardHeartbeat{now: now, watermarks: map[string]int64{}, uncovered: map[string]*CoverageError{}}
	streams, caches, isComplete := parseSourceManifests(fields)
	isAccepted := true
	for _, stream := range streams {
		var heartbeat storedHeartbeat
		if json.Unmarshal([]byte(fields[heartbeatPrefix+stream]), &heartbeat) != nil {
			isComplete = false
			continue
		}
		// A rejected heartbeat is kept, because it still shows whether its worker is alive.
		isAccepted = r.getClockCheck(shard, stream).acceptHeartbeat(request, now, heartbeat.Written) && isAccepted
		state.streams, state.broken = append(state.streams, heartbeat), append(state.broken, heartbeat.Broken...)
	}
	r.findUncovered(&state, fields)
	if !isComplete {
		return state
	}
	for _, cache := range caches {
		if !isAccepted {
			state.watermarks[cache] = 0
			continue
		}
		state.watermarks[cache] = math.MaxInt64
		for _, heartbeat := range state.streams {
			state.watermarks[cache] = min(state.watermarks[cache], heartbeat.getWatermark(cache))
		}
	}
	return state
}

// parseSourceManifests returns the streams of all sources, and the caches that all of them
// follow. isComplete is false if a configured source has not started.
func parseSourceManifests(fields map[string]string) (streams, caches []string, isComplete bool) {
	sourceCount, listings := 0, map[string]int{}
	isComplete = true
	for _, source := range sourceNames {
		text, isConfigured := fields[sourcePrefix+source]
		if !isConfigured {
			continue
		}
		var manifest storedSourceManifest
		if json.Unmarshal([]byte(text), &manifest) != nil || manifest.Format != stateFormat || len(manifest.Streams) == 0 {
			isComplete = false
			continue
		}
		sourceCount, streams = sourceCount+1, append(streams, manifest.Streams...)
		for _, cache := range manifest.Caches {
			listings[cache]++
		}
	}
	maps.DeleteFunc(listings, func(_ string, count int) bool { return count < sourceCount })
	return streams, slices.Collect(maps.Keys(listings)), isComplete
}

// findUncovered sets state.uncovered. A conflict takes precedence over any other cause.
func (r *heartbeatReader) findUncovered(state *shardHeartbeat, fields map[string]string) {
	if len(r.expected.Caches) == 0 {
		return
	}
	manifests, compared := r.parseManifests(fields), map[string]bool{}
	for _, heartbeat := range state.streams {
		manifest, isKnown := manifests[heartbeat.Manifest]
		allCaches := heartbeat.Origin.CheckCovers(r.server, r.expected.Qualified)
		if allCaches == nil && !isKnown {
			allCaches = &CoverageError{Cause: "its heartbeat does not name its caches' settings; upgrade the worker to this version"}
		}
		if allCaches == nil && compared[heartbeat.Manifest] {
			continue
		}
		compared[heartbeat.Manifest] = true
		for name, expected := range r.expected.Caches {
			err := allCaches
			if err == nil {
				err = manifest.checkCovers(name, expected)
			}
			recordUncovered(state.uncovered, name, err)
		}
	}
}

func recordUncovered(uncovered map[string]*CoverageError, cache string, err *CoverageError) {
	if previous := uncovered[cache]; err != nil && (previous == nil || !previous.Conflict) {
		uncovered[cache] = err
	}
}

// parseManifests returns the manifests among fields, by digest.
func (r *heartbeatReader) parseManifests(fields map[string]string) map[string]Manifest {
	if r.manifests == nil || len(r.manifests) > maxParsedManifests {
		r.manifests = map[string]parsedManifest{}
	}
	byDigest := map[string]Manifest{}
	for field, text := range fields {
		if !strings.HasPrefix(field, manifestPrefix) {
			continue
		}
		parsed, isCached := r.manifests[text]
		if !isCached && json.Unmarshal([]byte(text), &parsed.Manifest) == nil {
			parsed.digest = digestManifest(text)
			r.manifests[text] = parsed
		}
		if parsed.digest != "" && parsed.Format == manifestFormat {
			byDigest[parsed.digest] = parsed.Manifest
		}
	}
	return byDigest
}

// Freshness is what the heartbeats say of each cache.
type Freshness struct {
	// Applied has, for each covered cache, a local time before which every commit has been applied on
	// every shard. It omits a cache whose watermark a failover has rolled back behind a completed Wait.
	Applied map[string]time.Time
	// Uncovered says why a worker's heartbeat does not cover an expected cache.
	Uncovered map[string]*CoverageError
	// HasWorker says that some worker of the namespace is writing heartbeats.
	HasWorker bool
}

// ReadFreshness reads the heartbeats. With an error, only Uncovered is set, from the
// shards that answered.
func (s *Store) ReadFreshness(ctx context.Context) (Freshness, error) {
	completedWaits, requestedAt := s.waits.snapshot(), time.Now()
	byShard, err := s.readHeartbeats(ctx)
	f := Freshness{Applied: map[string]time.Time{}, Uncovered: map[string]*CoverageError{}}
	lags, shardCounts := map[string]int64{}, map[string]int{}
	for shard, state := range byShard {
		f.HasWorker = f.HasWorker || slices.ContainsFunc(state.streams, func(heartbeat storedHeartbeat) bool {
			return (time.Duration(state.now-max(heartbeat.Written, heartbeat.Watermark)) * time.Microsecond).Abs() < maxUnconfirmedAge
		})
		for cache, cause := range state.uncovered {
			recordUncovered(f.Uncovered, cache, cause)
		}
		for cache, watermark := range state.watermarks {
			if watermark > 0 && !completedWaits[cache].isRolledBack(s.pool.ReplacementCount(), shard, watermark) && !slices.Contains(state.broken, cache) {
				lags[cache] = max(lags[cache], state.now-watermark)
				shardCounts[cache]++
			}
		}
	}
	if !f.HasWorker && err == nil { // a worker looks for collisions itself
		var collisions map[string]*CoverageError
		collisions, err = s.FindCollisions(ctx)
		maps.Copy(f.Uncovered, collisions)
	}
	for cache, lag := range lags {
		if err == nil && shardCounts[cache] == len(byShard) && f.Uncovered[cache] == nil {
			f.Applied[cache] = requestedAt.Add(-time.Duration(lag) * time.Microsecond)
		}
	}
	return f, err
}

// CheckConflicts returns why this process must not store keys of the named caches, or nil.
func (s *Store) CheckConflicts(ctx context.Context, caches ...string) error {
	f, err := s.ReadFreshness(ctx)
	for _, cache := range caches {
		if cause := f.Uncovered[cache]; cause != nil && cause.Conflict {
			return cause
		}
	}
	return err
}
