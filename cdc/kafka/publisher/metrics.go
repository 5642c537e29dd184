package publisher

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/freshet-cache/freshet/cdc/kafka/internal/telemetry"
)

type publisherMetrics struct {
	telemetry.Collectors
	published, failures prometheus.Counter
	watermark           prometheus.Gauge
}

func newPublisherMetrics() *publisherMetrics {
	m := &publisherMetrics{}
	m.published = m.AddCounter("freshet_kafka_published_messages_total", "Changes that Kafka has acknowledged.").WithLabelValues()
	m.failures = m.AddCounter("freshet_kafka_publish_failures_total", "Writes to Kafka that failed and were tried again.").WithLabelValues()
	m.watermark = m.AddGauge("freshet_kafka_published_timestamp_seconds", "Every commit made before this time has been published.").WithLabelValues()
	return m
}
