package client

import "github.com/prometheus/client_golang/prometheus"

func newDesc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("freshet_client_"+name, help, append([]string{"cache"}, labels...), nil)
}

var (
	readsDesc = newDesc("reads_total",
		"Keys read, by what answered: local, redis, missing (a remembered \"no such row\"), bloom, or miss.", "result")
	staleDesc       = newDesc("stale_total", "Misses that got a stale value or the fallback.")
	loadErrorsDesc  = newDesc("load_errors_total", "Loads that failed.")
	refreshesDesc   = newDesc("early_refreshes_total", "Hot keys reloaded before they expired.")
	redisErrorsDesc = newDesc("redis_errors_total", "Calls that Redis failed, and that went on without it.")
	readTimeDesc    = newDesc("redis_read_seconds", "Time to read from Redis.")
	loadTimeDesc    = newDesc("load_seconds", "Time to load one key or many, from MySQL or a loader, and store them.")
	trustedDesc     = newDesc("trusted", "1 while a worker's heartbeat covers the cache. At 0, keys last only max_staleness.")
	breakerDesc     = newDesc("breaker_open", "1 while the cache's loads are refused because they kept failing.")
)

// Describe implements prometheus.Collector.
func (c *Client) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(c, out) }

// Collect implements prometheus.Collector.
func (c *Client) Collect(out chan<- prometheus.Metric) {
	for name, s := range c.Stats() {
		for result, n := range map[string]uint64{
			"local": s.LocalHits, "redis": s.RedisHits, "missing": s.MissingHits, "bloom": s.BloomDenials, "miss": s.Misses,
		} {
			out <- prometheus.MustNewConstMetric(readsDesc, prometheus.CounterValue, float64(n), name, result)
		}
		for desc, n := range map[*prometheus.Desc]uint64{
			staleDesc: s.Stale, loadErrorsDesc: s.LoadErrors, refreshesDesc: s.EarlyRefreshes, redisErrorsDesc: s.RedisErrors,
		} {
			out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(n), name)
		}
		for desc, on := range map[*prometheus.Desc]bool{trustedDesc: s.Trusted, breakerDesc: s.BreakerOpen} {
			value := 0.0
			if on {
				value = 1
			}
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, name)
		}
		for desc, l := range map[*prometheus.Desc]Latency{readTimeDesc: s.RedisLatency, loadTimeDesc: s.LoadLatency} {
			buckets := make(map[float64]uint64, len(l.Within))
			for bound, n := range l.Within {
				buckets[bound.Seconds()] = n
			}
			out <- prometheus.MustNewConstHistogram(desc, l.Count, l.Total.Seconds(), buckets, name)
		}
	}
}
