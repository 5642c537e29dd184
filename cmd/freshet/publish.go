package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/freshet-cache/freshet/cdc/kafka"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/worker"
	"github.com/freshet-cache/freshet/publish"
)

const (
	maxEventBytes  = 512 << 10
	publishTimeout = 30 * time.Second
)

func (a *app) newPublishCommand() *cobra.Command {
	var topic string
	command := &cobra.Command{
		Use:   "publish [CACHE [NAME=VALUE...]]",
		Short: "Send an eviction to Kafka or, with no arguments, the JSON event on each line of standard input",
		Example: "  freshet publish product id=7\n" +
			`  echo '{"table":"products","op":"delete","before":{"id":7}}' | freshet publish`,
		RunE: func(command *cobra.Command, args []string) error {
			options, err := a.loadWorkerOptions()
			if err != nil {
				return err
			}
			publisher, err := openPublisher(options.Config, topic)
			if err != nil {
				return err
			}
			defer publisher.Close()
			validate, err := worker.NewEventValidator(command.Context(), options)
			if err != nil {
				return err
			}
			send := func(events ...publish.Event) error {
				ctx, cancel := context.WithTimeout(command.Context(), publishTimeout)
				defer cancel()
				return publisher.Publish(ctx, events...)
			}
			if len(args) == 0 {
				return publishLines(a.stdin, validate, send)
			}
			event, err := parseEviction(args, validate)
			if err != nil {
				return err
			}
			return send(event)
		},
	}
	command.Flags().StringVar(&topic, "topic", "", "the topic (default: the first that is consumed with format: freshet)")
	return command
}

func openPublisher(cfg *config.Config, topic string) (*publish.Publisher, error) {
	if cfg.Kafka == nil {
		return nil, errors.New("the config file has no kafka section")
	}
	if topic == "" {
		i := slices.IndexFunc(cfg.Kafka.Consume, func(c config.Consume) bool { return c.Format == "freshet" })
		if i < 0 {
			return nil, usageError{errors.New("no topic is consumed with format: freshet; add one, or give --topic")}
		}
		topic = cfg.Kafka.Consume[i].Topics[0]
	}
	tlsConfig, mechanism, err := kafka.LoadCredentials(cfg.Kafka)
	if err != nil {
		return nil, err
	}
	return publish.New(publish.Options{Brokers: cfg.Kafka.Brokers, Topic: topic, TLS: tlsConfig, SASL: mechanism})
}

// eventValidator rejects the malformed messages that would make workers sweep.
type eventValidator func(message []byte) error

func (validate eventValidator) validateEvent(event publish.Event) error {
	if err := event.Validate(); err != nil {
		return err
	}
	message, _ := json.Marshal(event) // cannot fail: Validate has already marshalled event
	return validate(message)
}

func parseEviction(args []string, validate eventValidator) (publish.Event, error) {
	params, err := parseParams(args[1:])
	if err != nil {
		return publish.Event{}, err
	}
	event := publish.Evict(args[0], publish.Values{})
	for name, value := range params {
		event.Params[name] = value
	}
	if err := validate.validateEvent(event); err != nil {
		return event, usageError{err}
	}
	return event, nil
}

// publishLines sends the parsed events whenever no more input is buffered. At the first invalid line it sends the
// preceding events and returns an error.
func publishLines(input io.Reader, validate eventValidator, send func(...publish.Event) error) error {
	lines := bufio.NewReaderSize(input, maxEventBytes)
	var events []publish.Event
	for lineNumber := 1; ; lineNumber++ {
		line, err := lines.ReadSlice('\n')
		isEOF := errors.Is(err, io.EOF)
		if errors.Is(err, bufio.ErrBufferFull) {
			err = fmt.Errorf("it is longer than %d bytes", maxEventBytes)
		} else if err == nil || isEOF {
			events, err = appendEvent(events, line, validate)
		}
		if err != nil {
			return errors.Join(send(events...), fmt.Errorf("line %d: %w", lineNumber, err))
		}
		if isEOF || lines.Buffered() == 0 || len(events) == 1000 {
			if err := send(events...); err != nil || isEOF {
				return err
			}
			events = events[:0]
		}
	}
}

func appendEvent(events []publish.Event, line []byte, validate eventValidator) ([]publish.Event, error) {
	if len(bytes.TrimSpace(line)) == 0 {
		return events, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.UseNumber()
	decoder.DisallowUnknownFields()
	message := struct {
		Version int `json:"version"`
		publish.Event
	}{Version: 1}
	if err := decoder.Decode(&message); err != nil {
		return events, err
	}
	if message.Version != 1 {
		return events, errors.New("its version must be 1")
	}
	if decoder.More() {
		return events, errors.New("put each event on a line of its own")
	}
	if err := validate.validateEvent(message.Event); err != nil {
		return events, err
	}
	return append(events, message.Event), nil
}
