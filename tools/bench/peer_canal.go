package main

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/go-mysql-org/go-mysql/canal"
	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/go-mysql-org/go-mysql/schema"
	driver "github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9"
)

// A peer prints these messages. Freshet also logs readingMessage.
const (
	readingMessage  = "reading the binlog"
	caughtUpMessage = "caught up"
)

// canalHandler is the binlog baseline: canal, and one goroutine that sends pipelines of DEL, or of SET XX with values
// from json.Marshal.
type canalHandler struct {
	canal.DummyEventHandler
	job      peerJob
	commands chan []any
	reading  sync.Once
	caughtUp sync.Once
}

func (job peerJob) flavor() string {
	if job.MariaDB {
		return mysql.MariaDBFlavor
	}
	return mysql.MySQLFlavor
}

func runCanal(job peerJob, rdb redis.UniversalClient) {
	dsn, cfg := must(driver.ParseDSN(job.DSN)), canal.NewDefaultConfig()
	cfg.Addr, cfg.User, cfg.Password, cfg.Flavor = dsn.Addr, dsn.User, dsn.Passwd, job.flavor()
	cfg.Dump.ExecutionPath, cfg.Logger = "", slog.New(slog.DiscardHandler)
	cfg.IncludeTableRegex = []string{"^" + database + `\.` + job.Tables + "$"}
	c, handler := must(canal.NewCanal(cfg)), &canalHandler{job: job, commands: make(chan []any, 10_000)}
	c.SetEventHandler(handler)
	go func() {
		sendPipelines(job, rdb, handler.commands)
		fmt.Println(caughtUpMessage)
	}()
	check(c.RunFrom(job.From))
}

func (c *canalHandler) OnPosSynced(_ *replication.EventHeader, at mysql.Position, _ mysql.GTIDSet, _ bool) error {
	c.reading.Do(func() { fmt.Println(readingMessage) })
	if c.job.To.Name != "" && at.Compare(c.job.To) >= 0 {
		c.caughtUp.Do(func() { close(c.commands) })
	}
	return nil
}

func (c *canalHandler) OnRow(e *canal.RowsEvent) error {
	c.reading.Do(func() { fmt.Println(readingMessage) })
	step := 1
	if e.Action == canal.UpdateAction {
		step = 2
	}
	for i := 0; i < len(e.Rows); i += step {
		row := e.Rows[i+step-1]
		old, key := buildKey(e.Table, e.Rows[i]), buildKey(e.Table, row)
		if old != key {
			c.commands <- []any{"del", old}
		}
		if !c.job.Refresh || e.Action == canal.DeleteAction {
			c.commands <- []any{"del", key}
			continue
		}
		object := make(map[string]any, len(row))
		for j, column := range e.Table.Columns {
			object[column.Name] = row[j]
		}
		c.commands <- []any{"set", key, must(json.Marshal(object)), "ex", 3600, "xx"}
	}
	return nil
}

func buildKey(table *schema.Table, row []any) string {
	key := []byte(table.Name)
	for _, i := range table.PKColumns {
		if column := table.Columns[i]; column.Type == schema.TYPE_BINARY {
			padded := make([]byte, column.FixedSize)
			copy(padded, row[i].(string))
			key = fmt.Appendf(key, ":%x", padded)
		} else {
			key = fmt.Append(append(key, ':'), row[i])
		}
	}
	return string(key)
}

// readStream reads the binlog through go-mysql and decodes nothing.
func readStream(job peerJob) {
	dsn := must(driver.ParseDSN(job.DSN))
	host, port, _ := net.SplitHostPort(dsn.Addr)
	syncer := replication.NewBinlogSyncer(replication.BinlogSyncerConfig{
		ServerID: 4242, Flavor: job.flavor(), Host: host, Port: uint16(must(strconv.Atoi(port))), User: dsn.User, Password: dsn.Passwd,
		RawModeEnabled: true, Logger: slog.New(slog.DiscardHandler), SynchronousEventHandler: &positionTracker{current: job.From, end: job.To},
	})
	must(syncer.StartSync(job.From))
	fmt.Println(readingMessage)
	time.Sleep(time.Hour)
}

type positionTracker struct{ current, end mysql.Position }

func (s *positionTracker) HandleEvent(e *replication.BinlogEvent) error {
	if rotate, ok := e.Event.(*replication.RotateEvent); ok {
		s.current.Name = string(rotate.NextLogName)
	} else if e.Header.LogPos >= s.end.Pos && s.current.Name == s.end.Name {
		fmt.Println(caughtUpMessage)
	}
	return nil
}
