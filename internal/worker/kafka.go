package worker

import (
	"context"
	"errors"
	"strings"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/binlog"
	"github.com/freshet-cache/freshet/cdc/kafka"
	"github.com/freshet-cache/freshet/cdc/kafka/publisher"
)

// addKafka does not check that Kafka is reachable. The worker starts without Kafka, and reports the outage in its
// status.
func (w *Worker) addKafka(ctx context.Context) error {
	if w.Config.Kafka == nil {
		return nil
	}
	if err := publisher.CheckTables(ctx, w.Config, w.DB); err != nil {
		w.Log.Warn("the kafka section does not fit the schema", "cause", err)
	}
	return errors.Join(w.addConsumer(), w.addPublisher())
}

// addConsumer runs the Kafka consumer on every worker, including standbys.
func (w *Worker) addConsumer() error {
	if len(w.Config.Kafka.Consume) == 0 {
		return nil
	}
	consumer, err := kafka.NewConsumer(w.Config, w.Invalidator, newEvictionValidator(w.Catalog), w.Log)
	if err != nil {
		return err
	}
	w.closers = append(w.closers, consumer.Close)
	w.metrics.MustRegister(consumer)
	w.statusReporters = append(w.statusReporters, func(s *Status) { s.addProblems("kafka", consumer.Problem()) })
	w.workerTasks = append(w.workerTasks, func(ctx context.Context) error {
		return consumer.Run(ctx, func(ctx context.Context, source cdc.Source) error {
			return w.Invalidator.Run(ctx, "kafka", source)
		})
	})
	return nil
}

// addPublisher runs the publisher on the leader, with a separate binlog connection, so that a slow Kafka does not
// delay invalidation.
func (w *Worker) addPublisher() error {
	if w.Config.Kafka.Publish == nil {
		return nil
	}
	subscription, err := publisher.NewSubscription(w.Config, w.Invalidator)
	if err != nil {
		return err
	}
	settings, log := w.Config.MySQL, w.Log.With("for", "kafka.publish")
	settings.ServerID = 0 // the server disconnects one of two replicas that have the same ID
	source, err := binlog.New(settings, subscription, log)
	if err != nil {
		return err
	}
	w.closers = append(w.closers, source.Close)
	kafkaPublisher, err := publisher.New(w.Config, w.Store.State, log)
	if err != nil {
		return err
	}
	w.closers = append(w.closers, kafkaPublisher.Close)
	w.metrics.MustRegister(kafkaPublisher)
	w.statusReporters = append(w.statusReporters, func(s *Status) {
		if s.Leader {
			s.addProblems("kafka.publish", errors.Join(kafkaPublisher.Problem(), source.Problem()))
		}
	})
	w.leaderTasks = append(w.leaderTasks, func(ctx context.Context) error { return kafkaPublisher.Run(ctx, source) })
	return nil
}

// addProblems adds each line of err as a problem of component. A nil err adds nothing.
func (s *Status) addProblems(component string, err error) {
	if err != nil {
		for line := range strings.SplitSeq(err.Error(), "\n") {
			s.Problems = append(s.Problems, component+": "+line)
		}
	}
}
