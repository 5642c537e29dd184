package writeback

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/freshet-cache/freshet/internal/store"
	"github.com/freshet-cache/freshet/internal/writelog"
)

const (
	// scanInterval is how often a flusher scans every slot of a shard for logs that are missing from the registry.
	// orphanScanInterval replaces it for a cache without write_back.
	scanInterval, orphanScanInterval = time.Minute, 10 * time.Minute
	// After a scan finds an unregistered log, every call of findLogs scans for frequentScanPeriod.
	frequentScanPeriod = time.Minute
)

// logFinder tracks the busy logs of one cache on one shard of a cluster.
type logFinder struct {
	shard         writelog.LogShard
	logs          map[writelog.Log]bool
	scannedAt     time.Time // zero to request a scan
	frequentUntil time.Time
}

// findLogs returns the logs that may be busy, even with an error. Later calls return each log again until
// removeLog removes it.
func (f *logFinder) findLogs(ctx context.Context, redis *store.Store, cache string, shard writelog.LogShard, interval time.Duration) ([]writelog.Log, error) {
	if f.logs == nil {
		f.logs = map[writelog.Log]bool{}
	}
	if !f.shard.Equal(shard) {
		f.shard = shard
		f.requestScan()
		maps.DeleteFunc(f.logs, func(log writelog.Log, _ bool) bool { return !shard.Contains(log) })
	}
	var (
		scanned []writelog.Log
		err     error
	)
	periodic := !f.scannedAt.IsZero()
	if !periodic || time.Since(f.scannedAt) > interval || time.Now().Before(f.frequentUntil) {
		if scanned, err = redis.Logs.ScanBusyLogs(ctx, cache, shard); err == nil {
			f.scannedAt = time.Now()
		}
	}
	if err == nil {
		var registered []writelog.Log
		registered, err = redis.Logs.PopRegisteredLogs(ctx, cache, shard)
		for _, log := range registered {
			f.logs[log] = true
		}
	}
	for _, log := range scanned {
		if periodic && !f.logs[log] {
			f.frequentUntil = time.Now().Add(frequentScanPeriod)
		}
		f.logs[log] = true
	}
	return slices.Collect(maps.Keys(f.logs)), err
}

func (f *logFinder) requestScan() { f.scannedAt = time.Time{} }

func (f *logFinder) removeLog(log writelog.Log) { delete(f.logs, log) }

// clusterLogFinder holds a logFinder for each shard, and queries them sequentially.
type clusterLogFinder struct{ finders []logFinder }

func (c *clusterLogFinder) findLogs(ctx context.Context, redis *store.Store, cache string) (logs []writelog.Log, err error) {
	shards, err := redis.Logs.ListLogShards(ctx)
	for i, shard := range shards {
		if i == len(c.finders) {
			c.finders = append(c.finders, logFinder{})
		}
		found, failure := c.finders[i].findLogs(ctx, redis, cache, shard, orphanScanInterval)
		logs, err = append(logs, found...), cmp.Or(err, failure)
	}
	return logs, err
}

func (c *clusterLogFinder) removeLog(log writelog.Log) {
	for i := range c.finders {
		c.finders[i].removeLog(log)
	}
}
