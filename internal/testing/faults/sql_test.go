package faults

import (
	"fmt"
	"strings"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

var sqlSteps = steps{
	// Run statements on a new connection, on the case's persistent connection, or on the replica.
	"sql":         func(d *deployment, text string) { d.requireNoError(d.execSQL(d.primary, text)) },
	"session-sql": (*deployment).execInSession,
	"replica-sql": func(d *deployment, text string) { d.requireNoError(d.execSQL(d.replica, text)) },
	// Runs statements that must fail.
	"expect-sql-error": func(d *deployment, text string) { require.Error(d.t, d.execSQL(d.primary, text)) },
	// Runs statements when the case ends, even if it fails.
	"cleanup-sql": func(d *deployment, text string) { d.t.Cleanup(func() { d.requireNoError(d.execSQL(d.primary, text)) }) },
	// Start statements concurrently with the following steps, and wait for them to finish.
	"background-sql": func(d *deployment, text string) {
		done := make(chan error, 1)
		d.backgroundResult = done
		go func() { done <- d.execSQL(d.primary, text) }()
	},
	"wait-background": func(d *deployment, _ string) { d.requireNoError(<-d.backgroundResult) },
	// Waits until a query returns true.
	"wait-query": func(d *deployment, query string) {
		d.waitUntil(query, func() (isTrue bool) { return d.primary.Root().Get(&isTrue, query) == nil && isTrue })
	},
	// Creates the table numbers(n), with the rows 1 to N.
	"create-numbers": (*deployment).createNumbersTable,

	// After hold-commits, a commit is written to the binlog but stays invisible until release-commits.
	"hold-commits": func(d *deployment, _ string) {
		d.requireNoError(d.primary.HoldCommits())
		d.t.Cleanup(func() { d.requireNoError(d.primary.ReleaseCommits()) })
	},
	"release-commits": func(d *deployment, _ string) { d.requireNoError(d.primary.ReleaseCommits()) },
	"purge-binlog":    (*deployment).purgeBinlog,

	// Each takes stop, kill, start, pause or resume.
	"primary": func(d *deployment, action string) { d.controlServer(d.primary, action) },
	"replica": func(d *deployment, action string) { d.controlServer(d.replica, action) },
	// Takes stall, resume or disconnect.
	"proxy":        func(d *deployment, action string) { controlProxy(d.proxy, action) },
	"sync-replica": func(d *deployment, _ string) { d.requireNoError(d.replica.CatchUp(d.primary)) },
	// Promotes the replica. Workers reach it only after retarget-proxy.
	"promote": func(d *deployment, _ string) {
		d.requireNoError(d.replica.Promote())
		d.primary, d.replica = d.replica, d.primary
	},
	"retarget-proxy": func(d *deployment, _ string) {
		d.proxy.Retarget(d.primary.Addr)
		d.proxy.CloseConnections()
	},
	// Like retarget-proxy, but open connections keep their server.
	"retarget-new-connections": func(d *deployment, _ string) { d.proxy.Retarget(d.primary.Addr) },
	// Routes the workers to the replica without promoting it.
	"follow-replica": func(d *deployment, _ string) {
		d.proxy.Retarget(d.replica.Addr)
		d.proxy.CloseConnections()
	},
	// Workers that start later connect directly to the primary.
	"bypass-proxy": func(d *deployment, _ string) { d.sqlAddr = d.primary.Addr },
}

func (d *deployment) openDB(server *testenv.MySQL) (*sqlx.DB, error) {
	return sqlx.Open("mysql", server.RootDSN(d.Database)+"?multiStatements=true")
}

func (d *deployment) execSQL(server *testenv.MySQL, statements string) error {
	db, err := d.openDB(server)
	if err != nil {
		return err
	}
	defer db.Close()
	_, err = db.Exec(statements)
	return err
}

func (d *deployment) execInSession(statements string) {
	if d.session == nil {
		db, err := d.openDB(d.primary)
		d.requireNoError(err)
		d.session, err = db.Connx(d.t.Context())
		d.requireNoError(err)
		d.t.Cleanup(func() { d.session.Close(); db.Close() })
	}
	_, err := d.session.ExecContext(d.t.Context(), statements)
	d.requireNoError(err)
}

func (d *deployment) createNumbersTable(count string) {
	rows := make([]string, d.parseInt(count))
	for i := range rows {
		rows[i] = fmt.Sprintf("(%d)", i+1)
	}
	d.requireNoError(d.execSQL(d.primary, "CREATE TABLE numbers (n INT PRIMARY KEY); INSERT INTO numbers VALUES "+strings.Join(rows, ",")))
}

type binlogFile struct {
	Name string `db:"Log_name"`
	Size uint64 `db:"File_size"`
}

func (d *deployment) listBinlogFiles() (files []binlogFile) {
	d.requireNoError(d.primary.Root().Unsafe().Select(&files, "SHOW BINARY LOGS"))
	return files
}

// purgeBinlog retries, because the server keeps the files that a binlog dump is reading.
func (d *deployment) purgeBinlog(string) {
	d.requireNoError(d.execSQL(d.primary, "FLUSH BINARY LOGS"))
	d.waitUntil("the old binlog files to be purged", func() bool {
		files := d.listBinlogFiles()
		d.requireNoError(d.execSQL(d.primary, "PURGE BINARY LOGS TO '"+files[len(files)-1].Name+"'"))
		return len(files) == 1
	})
}

type server interface {
	Start() error
	Stop()
	Kill()
	Pause()
	Resume()
}

func (d *deployment) controlServer(s server, action string) {
	map[string]func(){
		"start": func() { d.requireNoError(s.Start()) }, "stop": s.Stop, "kill": s.Kill, "pause": s.Pause, "resume": s.Resume,
	}[action]()
}

func controlProxy(p *testenv.Proxy, action string) {
	map[string]func(){"stall": p.Stall, "resume": p.Resume, "disconnect": p.CloseConnections}[action]()
}
