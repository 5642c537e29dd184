package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/jmoiron/sqlx"
	"github.com/redis/go-redis/v9"
	"github.com/segmentio/kafka-go"
)

// peerJob configures a child process as one of the baselines.
type peerJob struct {
	Kind  string
	DSN   string
	Redis []string

	From, To          mysql.Position // for canal and the raw stream; without To it never stops
	MariaDB           bool
	Refresh           bool
	QueriesVisibility bool   // runs visibilityQuery before each pipeline
	Tables            string // a regular expression

	Addr, Topic string
	Key         []string // the placeholders, for the HTTP handler
}

func runPeer(text string) {
	var job peerJob
	check(json.Unmarshal([]byte(text), &job))
	rdb := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: job.Redis, PoolSize: maxCallers, ReadTimeout: time.Minute, WriteTimeout: time.Minute})
	switch job.Kind {
	case "canal":
		runCanal(job, rdb)
	case "stream":
		readStream(job)
	case "warm":
		warmByScript(job, rdb)
	case "kafka":
		consumeDebezium(job, rdb)
	case "http":
		check(http.ListenAndServe(job.Addr, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			key, query := strings.TrimPrefix(r.URL.Path, "/v1/caches/"), r.URL.Query()
			for _, name := range job.Key {
				key += ":" + query.Get(name)
			}
			value, err := rdb.Get(r.Context(), key).Bytes()
			if err != nil {
				http.Error(w, err.Error(), http.StatusNotFound)
				return
			}
			w.Header().Set("Content-Type", "application/json")
			_, _ = w.Write(value)
		})))
	}
}

// pipelineSize is the maximum number of commands that a baseline sends at once.
const pipelineSize = 500

const visibilityQuery = "SELECT VARIABLE_VALUE FROM performance_schema.global_status WHERE VARIABLE_NAME = 'Ongoing_anonymous_transaction_count'"

// sendPipelines sends the queued commands without a batching delay, until the channel is closed.
func sendPipelines(job peerJob, rdb redis.UniversalClient, commands <-chan []any) {
	db := must(sqlx.Open("mysql", job.DSN))
	for command := range commands {
		if job.QueriesVisibility {
			check(db.Get(new(int), visibilityQuery))
		}
		pipe := rdb.Pipeline()
		pipe.Do(ctx, command...)
		for pipe.Len() < pipelineSize && len(commands) > 0 {
			pipe.Do(ctx, <-commands...)
		}
		if _, err := pipe.Exec(ctx); err != redis.Nil { //nolint:errorlint // never wrapped
			check(err)
		}
	}
}

// warmByScript is the warm-up baseline: one SELECT, json.Marshal and pipelined SET EX, with no leases.
func warmByScript(job peerJob, rdb redis.UniversalClient) {
	rows := must(must(sqlx.Open("mysql", job.DSN)).Query("SELECT * FROM items"))
	pipe := rdb.Pipeline()
	for rows.Next() {
		var i item
		check(rows.Scan(&i.ID, &i.Name, &i.Email, &i.Price, &i.Views, &i.Updated, &i.Note))
		pipe.Set(ctx, fmt.Sprint("items:", i.ID), must(json.Marshal(i)), time.Hour)
		if pipe.Len() == pipelineSize {
			must(pipe.Exec(ctx))
		}
	}
	check(rows.Err())
	must(pipe.Exec(ctx))
}

// consumeDebezium is the Kafka baseline: a kafka-go Reader, encoding/json and pipelined DEL.
func consumeDebezium(job peerJob, rdb redis.UniversalClient) {
	reader := kafka.NewReader(kafka.ReaderConfig{Brokers: []string{job.Addr}, Topic: job.Topic, MaxBytes: 10 << 20, QueueCapacity: 10_000})
	commands := make(chan []any, 10_000)
	go sendPipelines(job, rdb, commands)
	for {
		var message struct {
			Payload struct{ Before, After *struct{ ID int64 } }
		}
		check(json.Unmarshal(must(reader.FetchMessage(ctx)).Value, &message))
		before, after := message.Payload.Before, message.Payload.After
		if before != nil {
			commands <- []any{"del", fmt.Sprint("items:", before.ID)}
		}
		if after != nil && (before == nil || *before != *after) {
			commands <- []any{"del", fmt.Sprint("items:", after.ID)}
		}
	}
}
