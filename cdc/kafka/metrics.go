package kafka

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/freshet-cache/freshet/cdc/kafka/internal/telemetry"
)

type consumerMetrics struct {
	telemetry.Collectors
	messages, unreadableMessages, deadLetterFailures   *prometheus.CounterVec
	lag                                                *prometheus.GaugeVec
	assignedPartitions, missingTopics                  prometheus.Gauge
	rebalances, visibilityTimeouts, undeliveredChanges prometheus.Counter
}

func newConsumerMetrics(topics []string) *consumerMetrics {
	m := &consumerMetrics{}
	m.messages = m.AddCounter("freshet_kafka_messages_total", "Messages consumed.", "topic")
	m.unreadableMessages = m.AddCounter("freshet_kafka_unreadable_messages_total", "Messages that could not be decoded, and caused a sweep.", "topic")
	m.deadLetterFailures = m.AddCounter("freshet_kafka_dead_letter_failures_total", "Unreadable messages that could not be written to the dead-letter topic.", "topic")
	m.lag = m.AddGauge("freshet_kafka_lag_messages", "Offsets between this worker and the end of a partition.", "topic", "partition")
	m.assignedPartitions = m.AddGauge("freshet_kafka_assigned_partitions", "Partitions that this worker consumes.").WithLabelValues()
	m.missingTopics = m.AddGauge("freshet_kafka_missing_topics", "Topics to consume that do not exist.").WithLabelValues()
	m.rebalances = m.AddCounter("freshet_kafka_rebalances_total", "Assignments received from the consumer group.").WithLabelValues()
	m.visibilityTimeouts = m.AddCounter("freshet_kafka_gate_timeouts_total", "Times that a message's commit was not visible in MySQL in time.").WithLabelValues()
	m.undeliveredChanges = m.AddCounter("freshet_kafka_undelivered_changes_total", "Row changes that no message matched, and that were applied from the binlog.").WithLabelValues()
	for _, topic := range topics {
		m.messages.WithLabelValues(topic)
		m.unreadableMessages.WithLabelValues(topic)
		m.deadLetterFailures.WithLabelValues(topic)
	}
	return m
}
