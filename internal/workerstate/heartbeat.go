package workerstate

import (
	"maps"
	"slices"
	"time"
)

// Each shard has a heartbeat hash, whose fields have these prefixes. A source manifest lists the
// streams of one source. Each stream has a heartbeat, which holds the digest of its worker's cache
// manifest.
const (
	sourcePrefix    = "roster:"
	heartbeatPrefix = "beat:"
	manifestPrefix  = "manifest:"
)

// sourceNames are the sources that can have a source manifest.
var sourceNames = []string{"binlog", "kafka"}

// SourceManifest lists the streams whose heartbeats a reader must find before it accepts a cached
// value.
type SourceManifest struct {
	Source     string   `json:"-"`
	Configured []string `json:"-"`       // every source that the workers run
	Streams    []string `json:"streams"` // all of this source's, whichever worker reads them
	Caches     []string `json:"caches"`
	// Manifest describes the caches of the writing worker. It may differ between the workers of one
	// source.
	Manifest Manifest `json:"-"`
}

type storedSourceManifest struct {
	Format int `json:"format"`
	SourceManifest
}

// buildFields returns the heartbeat fields that publish this source, reserve a field for each other
// configured source ("?"), and delete the fields of the rest ("").
func (r SourceManifest) buildFields() map[string]string {
	fields := map[string]string{}
	for _, source := range sourceNames {
		fields[sourcePrefix+source] = ""
	}
	for _, source := range r.Configured {
		fields[sourcePrefix+source] = "?"
	}
	fields[sourcePrefix+r.Source] = encodeJSON(storedSourceManifest{stateFormat, r})
	return fields
}

// Heartbeat says that every commit of a stream made before Watermark has been applied.
type Heartbeat struct {
	Watermark       time.Time
	CacheWatermarks map[string]time.Time // by cache, for the caches that lag behind Watermark
	Broken          []string             // caches that no longer match the schema; readers must not accept their values
	Origin          Origin
}

// Equal reports whether two heartbeats have the same watermarks, broken caches and primary server.
func (b Heartbeat) Equal(other Heartbeat) bool {
	return b.Watermark.Equal(other.Watermark) && maps.EqualFunc(b.CacheWatermarks, other.CacheWatermarks, time.Time.Equal) &&
		slices.Equal(b.Broken, other.Broken) && b.Origin.Primary.Server == other.Origin.Primary.Server
}

// storedHeartbeat is the JSON form of a Heartbeat. Its times are in microseconds by the shard's clock.
type storedHeartbeat struct {
	Watermark       int64            `json:"through"`
	CacheWatermarks map[string]int64 `json:"behind,omitempty"`
	Broken          []string         `json:"broken,omitempty"`
	// Written is the reading of the shard's clock from which the times were converted.
	Written  int64  `json:"written"`
	Manifest string `json:"manifest"` // its digest
	Origin   Origin `json:"origin,omitzero"`
}

func (b Heartbeat) encode(state *shardState, manifestDigest string) string {
	stored := storedHeartbeat{state.toRedisTime(b.Watermark), map[string]int64{}, b.Broken, state.redisClock.UnixMicro(), manifestDigest, b.Origin}
	for cache, watermark := range b.CacheWatermarks {
		stored.CacheWatermarks[cache] = state.toRedisTime(watermark)
	}
	return encodeJSON(stored)
}

// getWatermark returns the time before which the stream's commits have been applied to cache.
func (b storedHeartbeat) getWatermark(cache string) int64 {
	if watermark, isBehind := b.CacheWatermarks[cache]; isBehind {
		return min(watermark, b.Watermark)
	}
	return b.Watermark
}
