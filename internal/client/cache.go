package client

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sony/gobreaker/v2"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/loader"
	"github.com/freshet-cache/freshet/internal/workerstate"
)

// Cache is a client's view of one configured cache.
type Cache struct {
	Settings *config.Cache
	Client   *Client

	index   int
	breaker *gobreaker.CircuitBreaker[struct{}]
	// The worker has applied every commit before redisWatermark to Redis, and the local cache has received
	// the invalidations for every commit before localWatermark. Both are monotonicTime values.
	redisWatermark, localWatermark atomic.Int64
	recentLoadTime                 atomic.Int64                              // a moving estimate, in nanoseconds
	hasLargeValues                 atomic.Bool                               // the last value read had at least largeValueBytes
	refreshingKeys                 sync.Map                                  // the keys with an early refresh in progress
	lastLoadError                  atomic.Pointer[string]                    // reported while the breaker is open
	coverageError                  atomic.Pointer[workerstate.CoverageError] // from the last heartbeat poll
	coverageUpdatedAt              atomic.Int64                              // a monotonicTime

	mu            sync.Mutex
	inflightLoads map[string]*inflightLoad

	sizes       valueSizes
	counts      counters
	writerState lazyWriter
}

func newCache(client *Client, index int, settings *config.Cache) *Cache {
	c := &Cache{Settings: settings, Client: client, index: index, inflightLoads: map[string]*inflightLoad{}}
	c.resetWatermarks()
	c.breaker = gobreaker.NewCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout: client.Config.Client.BreakerPause,
		ReadyToTrip: func(counts gobreaker.Counts) bool {
			return int(counts.ConsecutiveFailures) >= client.Config.Client.BreakerFailures
		},
		IsExcluded: func(err error) bool {
			return errors.Is(err, errNoLoad) || errors.Is(err, loader.ErrTooLarge) || errors.As(err, new(*LoaderPanic))
		},
		OnStateChange: func(_ string, from, to gobreaker.State) {
			if from == gobreaker.StateClosed {
				client.log.Warn("the circuit breaker opened after consecutive load failures", "cache", c.Settings.Name)
			} else if to == gobreaker.StateClosed {
				client.log.Info("the circuit breaker closed", "cache", c.Settings.Name)
			}
		},
	})
	return c
}

// GetBound returns the cache bound to the current schema. If the error is not nil, the schema has not been
// read from MySQL yet, and the result can only format keys.
func (c *Cache) GetBound() (*catalog.Cache, error) {
	b := c.Client.binding.Load()
	return b.Caches()[c.index], b.err
}

// OrderParams returns the values of params in the order of the key's placeholders.
func (c *Cache) OrderParams(params map[string]string) ([]string, error) {
	bound, _ := c.GetBound()
	ref, err := bound.BuildRef(params)
	return ref.Values, err
}

// target is one requested key.
type target struct {
	catalog.Ref
	// isStorable is true if the key is in canonical text, so any value loaded for it may be stored.
	isStorable bool
	// usesRedis is false for a key that must be neither read nor leased in Redis, because it could belong
	// to another cache or because no change would evict it.
	usesRedis bool
}

func (c *Cache) buildTarget(bound *catalog.Cache, inputs []string) (target, error) {
	ref, err := bound.BuildRefFromValues(slices.Clone(inputs))
	if err != nil {
		return target{}, err
	}
	t := target{Ref: ref, isStorable: bound.IsStorable(ref)}
	// A table's row is also stored under the collation variant that the row holds, such as "Bob".
	t.usesRedis = (t.isStorable || c.Settings.Table != "" && c.Settings.Store != "" && bound.OwnsKey(ref)) && c.getConflict() == nil
	return t, nil
}

// getLoadID returns a string that is equal for targets that may share a load.
func (t target) getLoadID() string {
	if t.isStorable {
		return t.Key
	}
	return fmt.Sprintf("%q", t.Values)
}
