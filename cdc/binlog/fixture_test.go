package binlog

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/mysqldb"
	"github.com/freshet-cache/freshet/internal/schema"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

const testTimeout = time.Minute

// serverKinds has one server for each method of detecting that a commit is visible.
var serverKinds = []testenv.MySQLOptions{
	{Flavor: testenv.MySQL84}, {Flavor: testenv.MySQL84, GTID: true}, {Flavor: testenv.MariaDB},
}

func listServerVersions() []testenv.MySQLOptions {
	kinds := slices.Clone(serverKinds)
	if testenv.All {
		for _, flavor := range []testenv.Flavor{testenv.MySQL80, testenv.MySQL96} {
			kinds = append(kinds, testenv.MySQLOptions{Flavor: flavor, GTID: true},
				testenv.MySQLOptions{Flavor: flavor, Args: []string{"--gtid-mode=OFF"}}) // 9.6 enables GTIDs by default
		}
	}
	return kinds
}

func runOnEachKind(t *testing.T, kinds []testenv.MySQLOptions, test func(*testing.T, testenv.MySQLOptions)) {
	t.Helper()
	for _, kind := range kinds {
		name := string(kind.Flavor)
		if kind.GTID {
			name += "+gtid"
		}
		t.Run(name, func(t *testing.T) { test(t, kind) })
	}
}

// runOnSharedServers runs test on each kind of server, with a fixture that has not been started.
func runOnSharedServers(t *testing.T, kinds []testenv.MySQLOptions, test func(*testing.T, *fixture)) {
	t.Helper()
	runOnEachKind(t, kinds, func(t *testing.T, kind testenv.MySQLOptions) {
		test(t, newFixture(t, testenv.SharedMySQL(t, kind), kind))
	})
}

// fixture runs a Source on its own database, and replaces the invalidator. It watches the tables whose names
// do not begin with "_".
type fixture struct {
	t        testing.TB
	kind     testenv.MySQLOptions
	server   *testenv.MySQL
	database string
	db       *sqlx.DB

	cfg          config.MySQL
	columns      func(*schema.Table) []string
	adjustLimits func(*limits)

	source     *Source
	batches    chan cdc.Batch
	stop       func()
	checkpoint string
}

// newFixture creates a database with a table t that has one row, with id 1.
func newFixture(t testing.TB, server *testenv.MySQL, kind testenv.MySQLOptions) *fixture {
	t.Helper()
	f := &fixture{t: t, kind: kind, server: server, adjustLimits: func(*limits) {}}
	f.database, f.db = server.CreateDatabase(t)
	f.cfg = config.MySQL{DSN: server.ReaderDSN(f.database)}
	f.columns = func(table *schema.Table) []string {
		return []string{table.Columns[max(0, table.FindColumnIndex("id"))].Name}
	}
	f.exec("CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 0)")
	return f
}

func (f *fixture) Watches(name schema.Name) bool {
	return name.Schema == f.database && !strings.HasPrefix(name.Table, "_")
}
func (f *fixture) Columns(table *schema.Table) []string { return f.columns(table) }
func (f *fixture) Reload(context.Context) error         { return nil }

func (f *fixture) isMariaDB() bool { return f.kind.Flavor == testenv.MariaDB }

// exec runs statements in a session that is not used again.
func (f *fixture) exec(statements string) {
	f.t.Helper()
	f.db.SetMaxIdleConns(0)
	var err error
	testenv.WaitUntil(f.t, "an XA transaction to outlive its session", func() bool {
		_, err = f.db.Exec(statements)
		return mysqldb.ErrorNumber(err) != mysql.ER_XAER_NOTA
	})
	require.NoError(f.t, err)
}

// launchSource runs a new Source from the positions in from, or from the last position received if from is nil.
func (f *fixture) launchSource(from ...string) {
	f.t.Helper()
	if from == nil && f.checkpoint != "" {
		from = []string{f.checkpoint}
	}
	source, err := New(f.cfg, f, slog.New(slog.NewTextHandler(f.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})))
	require.NoError(f.t, err)
	source.limits.visibilityTimeout = testTimeout // so that a busy machine sends nothing twice
	f.adjustLimits(&source.limits)
	f.source, f.batches = source, make(chan cdc.Batch)

	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- source.Run(ctx, map[string][]string{streamName: from}, f.batches) }()
	f.stop = sync.OnceFunc(func() {
		cancel()
		require.ErrorIs(f.t, <-done, context.Canceled)
		require.NoError(f.t, source.Close())
	})
	f.t.Cleanup(f.stop)
}

// startAtHead starts a Source at the head of the binlog, and returns once it has caught up.
func (f *fixture) startAtHead() {
	f.t.Helper()
	f.checkpoint = ""
	f.launchSource()
	require.NotNil(f.t, f.receiveBatch().Position, "a stream opens with a position")
	f.expectChanges()
	testenv.WaitUntil(f.t, "the dump to begin", func() bool { return f.source.Problem() == nil })
}

func (f *fixture) receiveBatch() cdc.Batch {
	f.t.Helper()
	select {
	case batch := <-f.batches:
		if batch.Position != nil {
			f.checkpoint = batch.Position.Encode()
		}
		return batch
	case <-time.After(testTimeout):
		require.FailNow(f.t, "no batch came", "problem: %v", f.source.Problem())
		return cdc.Batch{}
	}
}

// receiveChanges returns the next batch that has changes.
func (f *fixture) receiveChanges() cdc.Batch {
	f.t.Helper()
	for end := time.Now().Add(testTimeout); time.Now().Before(end); {
		if batch := f.receiveBatch(); len(batch.Changes) > 0 {
			return batch
		}
	}
	require.FailNow(f.t, "no change came")
	return cdc.Batch{}
}

// drainBatches calls handle with each batch until the watermark passes the time of the call.
func (f *fixture) drainBatches(handle func(cdc.Batch)) {
	f.t.Helper()
	now := time.Now()
	f.source.RequestHeartbeat()
	for {
		batch := f.receiveBatch()
		handle(batch)
		if batch.Watermark.After(now) {
			return
		}
		require.Less(f.t, time.Since(now), testTimeout, "the source does not catch up")
	}
}

func (f *fixture) collectChanges() (changes []cdc.Change) {
	f.t.Helper()
	f.drainBatches(func(batch cdc.Batch) { changes = append(changes, batch.Changes...) })
	return changes
}

// expectChanges checks the changes so far. It ignores repeated invalidations.
func (f *fixture) expectChanges(expected ...string) {
	f.t.Helper()
	require.Equal(f.t, expected, f.describeChanges(f.collectChanges()))
}

// describeChanges formats changes as "update t 1>2 [id]" or "invalidate t truncate". The scope of an
// invalidation is a table name, "db" for the database, or "*" for everything.
func (f *fixture) describeChanges(changes []cdc.Change) (lines []string) {
	for _, c := range changes {
		op := [...]string{"insert", "update", "delete", "invalidate-cascading", "invalidate"}[c.Op]
		if c.Invalidation == nil {
			lines = append(lines, op+" "+c.RowLayout.Table.Name.Table+" "+describeRows(c))
			continue
		}
		scope := c.Scope.Table
		switch {
		case c.Scope.Schema == "":
			scope = "*"
		case c.Scope.Schema != f.database:
			continue // another test's database
		case scope == "":
			scope = "db"
		}
		if line := fmt.Sprint(op, " ", scope, " ", c.Reason); !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return lines
}

func describeRows(c cdc.Change) string {
	var images, changed []string
	for _, row := range []cdc.Row{c.Before, c.After} {
		var values []string
		for _, value := range row {
			values = append(values, [...]string{cdc.Unknown: "?", cdc.Null: "NULL", cdc.Known: value.Text}[value.State])
		}
		if row != nil {
			images = append(images, strings.Join(values, ","))
		}
	}
	text := strings.Join(slices.Compact(images), ">")
	if c.Op != cdc.Update {
		return text
	}
	for i, column := range c.RowLayout.Table.Columns {
		if c.Changed.Has(i) {
			changed = append(changed, column.Name)
		}
	}
	return fmt.Sprint(text, " ", changed)
}

func listAllColumns(table *schema.Table) (names []string) {
	for _, column := range table.Columns {
		names = append(names, column.Name)
	}
	return names
}
