package kafka

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/cdc/binlog"
	"github.com/freshet-cache/freshet/cdc/internal/topology"
	"github.com/freshet-cache/freshet/cdc/internal/visibility"
	"github.com/freshet-cache/freshet/cdc/kafka/internal/broker"
	"github.com/freshet-cache/freshet/cdc/kafka/internal/format"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/schema"
)

// Check returns an error for each topic in settings that is missing or unreachable.
func Check(ctx context.Context, settings *config.Kafka) error {
	client, err := broker.New(settings)
	if err != nil {
		return err
	}
	defer client.Close()
	var errs []error
	for _, topic := range broker.ListTopics(settings) {
		_, err = client.CountPartitions(ctx, topic)
		if err == nil {
			_, err = client.ReadEndOffset(ctx, topic, 0)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("topic %s: %w", topic, err))
		}
	}
	return errors.Join(errs...)
}

// pollingWarning describes the limits that apply when the monitor cannot read the binlog.
const pollingWarning = "the binlog cannot be read to verify the producer, so wait can return before a commit's message has reached Kafka, " +
	"and a stopped producer can go unnoticed until a later write"

// CheckServer returns an error if the consumed topics and the server of mysql.dsn cannot keep the watched tables'
// caches fresh. warnings lists weakened guarantees and causes of unnecessary sweeps.
func CheckServer(ctx context.Context, cfg *config.Config, db *sqlx.DB, watches func(schema.Name) bool) (warnings []string, err error) {
	if !findUnreportedEvents(cfg).xaCommits {
		return nil, nil
	}
	tables, err := schema.ReadTables(ctx, db, watches)
	if err != nil {
		return nil, err
	}
	baseTables := listBaseTables(tables)
	topics, err := parseTopics(cfg, nil)
	if err != nil {
		return nil, err
	}
	producer := identifyProducer(ctx, cfg.Kafka, topics)
	if producer == freshetProducer {
		return nil, nil
	}
	coverage, coverageErr := readCoverage(ctx, db, topics, baseTables)
	if coverage.isIncomplete() {
		coverageErr = cfg.Locate("kafka", "consume").Errorf("%w", coverage.getProblem())
	} else if len(coverage.uncoveredTables) > 0 {
		warnings = append(warnings, "kafka: unless applications publish them, "+coverage.describeMissingTopics())
	}

	limits, err := checkVerification(ctx, cfg, db, watches, baseTables)
	prefix := "kafka: "
	if producer == unknownProducer {
		prefix += "unless Freshet publishes the topics, "
		if err != nil {
			limits, err = append(limits, "messages cannot be waited for: "+err.Error()), nil
		}
	}
	for _, limit := range limits {
		warnings = append(warnings, prefix+strings.ReplaceAll(limit, "\n", "; "))
	}
	return warnings, errors.Join(coverageErr, err)
}

// checkVerification returns an error if the server of mysql.dsn cannot be used to verify a third-party producer and
// detect unreported events. limits lists the restrictions that apply if it can.
func checkVerification(ctx context.Context, cfg *config.Config, db *sqlx.DB, watches func(schema.Name) bool, tables []schema.Name) (limits []string, err error) {
	fingerprint, err := findUnreportedEvents(cfg).readFingerprint(ctx, db, tables)
	if err != nil {
		return nil, err
	}
	accessErr, err := binlog.CheckReadable(ctx, cfg.MySQL, watches)
	if err != nil {
		return nil, err
	}
	if accessErr != nil {
		limits = append(limits, pollingWarning+": "+accessErr.Error())
		if fingerprint.isImprecise {
			limits = append(limits, "a TRUNCATE or ALTER of any table on the server sweeps caches; "+
				"let the account read the binlog, or use InnoDB and GRANT PROCESS ON *.* to it")
		}
	}
	replication := topology.NewMonitor(cfg.MySQL, watches)
	defer replication.Close()
	if _, err := replication.ConfirmApplied(ctx); err != nil {
		return limits, err
	}
	waiter, err := visibility.NewWaiter(cfg.MySQL, slog.New(slog.DiscardHandler))
	if err != nil {
		return limits, err
	}
	defer waiter.Close()
	return limits, waiter.CheckAccess(ctx, visibility.XAFilter{IsEnabled: func() bool { return fingerprint.usesXA }, Watches: watches})
}

// producerKind classifies the producers of the topics that do not have `format: freshet`.
type producerKind int

const (
	freshetProducer producerKind = iota // a Freshet publisher writes every topic
	unknownProducer
	thirdPartyProducer // Debezium, Canal or Maxwell writes at least one topic
)

// identifyProducer reads the last message of each topic with `format: debezium`, because either Debezium or a Freshet
// publisher may write it. It ignores unreadable topics, which Check reports.
func identifyProducer(ctx context.Context, settings *config.Kafka, topics map[string]*topic) producerKind {
	client, err := broker.New(settings)
	if err != nil {
		return unknownProducer
	}
	defer client.Close()
	kind, noTables := freshetProducer, &format.Tables{Watches: func(schema.Name) bool { return false }}
	for name, topic := range topics {
		if topic.Format == "freshet" {
			continue
		} else if topic.Format != "debezium" {
			return thirdPartyProducer
		}
		var last *broker.Message
		if end, err := client.ReadEndOffset(ctx, name, 0); err == nil {
			last, _ = fetchMessage(ctx, client, name, 0, end-1)
		}
		decoder, err := format.NewDecoder(topic.Options)
		if last == nil || err != nil {
			kind = unknownProducer
			continue
		}
		var result format.Result
		_ = decoder.Decode(last.Key, last.Value, noTables, &result)
		if !result.HasPublisher {
			return thirdPartyProducer
		}
	}
	return kind
}
