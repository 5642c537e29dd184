package main

import (
	"fmt"
	"net"
	"os/exec"
	"strings"
	"time"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// item is a row of the default table: seven columns, about 200 bytes.
type item struct {
	ID      int64  `json:"id"`
	Name    string `json:"name"`
	Email   string `json:"email"`
	Price   string `json:"price"`
	Views   int64  `json:"views"`
	Updated string `json:"updated"`
	Note    string `json:"note"`
}

func (l *environment) createItems(table string, rows int) {
	l.exec("CREATE TABLE "+table+` (id BIGINT PRIMARY KEY, name VARCHAR(64), email VARCHAR(64), price DECIMAL(10,2),
		views BIGINT NOT NULL, updated DATETIME, note VARCHAR(255))`,
		"INSERT INTO "+table+` SELECT n, CONCAT('Item number ', n), CONCAT('owner', n, '@example.com'), n % 9999 + 0.99,
		0, '2026-01-01' + INTERVAL n SECOND, CONCAT(SHA2(n, 256), SHA2(-n, 256)) FROM `+buildNumbersSQL(rows))
}

// execLoop runs body iterationCount times in a stored procedure, with i counting from 0. Each statement is a
// transaction.
func (l *environment) execLoop(iterationCount int, body string) {
	l.exec(fmt.Sprintf("CREATE PROCEDURE churn() BEGIN DECLARE i INT DEFAULT 0; WHILE i < %d DO %s; SET i = i + 1; END WHILE; END", iterationCount, body),
		"CALL churn()", "DROP PROCEDURE churn")
}

// workload is a backlog of changes. Each watched table has a cache whose keys are
// its name and its primary key.
type workload struct {
	name    string
	mysql   testenv.MySQLOptions
	cluster bool
	delay   time.Duration
	skewed  bool // a few rows get most of the reads

	rows    int      // the number of changed rows
	size    int      // the number of rows that a random change picks from; set by open
	tables  []string // watched; items by default
	key     []string // id by default
	keySQL  string   // the key after the table's name
	version string   // an expression that every change alters; views by default
	create  func(l *environment, w workload)
	change  func(l *environment, w workload)

	trials []trial
}

// trial is one way of applying a workload.
type trial struct {
	cachedRowStride int // 0 evicts; otherwise one row in cachedRowStride is cached, and refreshed
	goal            float64
	stall           bool // Redis is paused for 4 seconds
}

func (t trial) name() string {
	return map[int]string{0: "evict", 1: "refresh, every row cached", 10: "refresh, 1 row in 10 cached"}[t.cachedRowStride]
}

func createAll(l *environment, w workload) {
	for _, table := range w.tables {
		l.createItems(table, w.rows/len(w.tables))
	}
}

// updateInBatches returns a function that changes every row once, batchSize rows per transaction.
func updateInBatches(batchSize int) func(*environment, workload) {
	return func(l *environment, w workload) {
		var statements []string
		for _, table := range w.tables {
			statements = append(statements, fmt.Sprintf("UPDATE %s SET views = views + 1 WHERE id BETWEEN i * %d + 1 AND (i + 1) * %[2]d", table, batchSize))
		}
		l.execLoop(w.rows/len(w.tables)/batchSize, strings.Join(statements, ";"))
	}
}

func buildTableNames(n int) (tables []string) {
	for i := range n {
		tables = append(tables, fmt.Sprint("items", i))
	}
	return tables
}

// buildWorkloads returns the workloads, with their sizes multiplied by multiplier.
func buildWorkloads(multiplier int) []workload {
	scaled := func(n int) int { return scaled(n * multiplier) }
	evict, rows, wide := []trial{{goal: 2}}, scaled(300_000), scaled(100_000)
	allTrials := []trial{{goal: 2}, {cachedRowStride: 10, goal: 2}, {cachedRowStride: 1, goal: 1}}
	gtid, maria := testenv.MySQLOptions{GTID: true}, testenv.MySQLOptions{Flavor: testenv.MariaDB}
	return []workload{
		{name: "backlog/1 row a transaction", rows: rows, change: updateInBatches(1), trials: allTrials},
		{name: "backlog/1,000 rows a transaction", rows: rows, change: updateInBatches(1000), trials: allTrials},
		{name: "backlog/Cluster, 1 row", rows: rows, change: updateInBatches(1), cluster: true, trials: evict},
		{name: "backlog/Cluster, 1,000 rows", rows: rows, change: updateInBatches(1000), cluster: true, trials: evict},
		{name: "backlog/GTIDs, 1 row", rows: rows, change: updateInBatches(1), mysql: gtid, trials: evict},
		{name: "backlog/MariaDB, 1 row", rows: rows, change: updateInBatches(1), mysql: maria, trials: evict},
		{name: "backlog/500 tables, 1 row", rows: rows, change: updateInBatches(1), tables: buildTableNames(500), trials: evict},
		{name: "memory/Redis stalled", rows: rows, change: updateInBatches(1000), trials: []trial{{stall: true}}},
		{name: "memory/one huge transaction", rows: scaled(5_000_000), change: updateInBatches(scaled(5_000_000)), create: createNarrow, trials: []trial{{}}},

		{name: "wide/60 columns with JSON", rows: wide / 5, change: updateInBatches(10), create: createWide(100), trials: allTrials},
		{name: "wide/60 columns with 1 MB blobs", rows: scaled(200), change: updateInBatches(10), create: createWide(1 << 20), trials: allTrials},
		{
			name: "wide/composite and UUID keys", rows: wide, change: updateInBatches(10), create: createComposite, trials: allTrials,
			key: []string{"tenant", "uid"}, keySQL: "tenant, ':', LOWER(HEX(uid))",
		},
		{name: "wide/Zipf-skewed rows", rows: wide, change: updateZipf, skewed: true, trials: allTrials},
		{name: "wide/95% unwatched", rows: wide, change: updateMostlyUnwatched, create: createUnwatched, trials: allTrials},
		{name: "wide/200 caches", rows: wide, change: updateInBatches(10), tables: buildTableNames(200), trials: allTrials},
		{name: "wide/2 ms of network", rows: wide, change: updateInBatches(10), delay: 2 * time.Millisecond, trials: allTrials},
		{
			name: "wide/sysbench oltp_write_only", rows: wide, trials: evict, tables: []string{"sbtest1"}, version: "CRC32(CONCAT(k, c, pad))",
			create: newSysbenchStep("prepare"), change: newSysbenchStep("run"),
		},
	}
}

func createNarrow(l *environment, w workload) {
	l.exec("CREATE TABLE items (id BIGINT PRIMARY KEY, views BIGINT NOT NULL)", "INSERT INTO items SELECT n, 0 FROM "+buildNumbersSQL(w.rows))
}

func createWide(blobBytes int) func(*environment, workload) {
	return func(l *environment, w workload) {
		columns := []string{"id BIGINT PRIMARY KEY", "views BIGINT NOT NULL", "doc JSON", "body LONGBLOB"}
		values := []string{"n", "0", "JSON_OBJECT('n', n, 'tags', JSON_ARRAY('a', 'b'), 'hash', SHA1(n))", fmt.Sprintf("RPAD(SHA1(n), %d, SHA1(-n))", blobBytes)}
		for i := range 14 {
			columns = append(columns, fmt.Sprintf("i%d INT, s%[1]d VARCHAR(40), d%[1]d DECIMAL(12,3), t%[1]d DATETIME(3)", i))
			values = append(values, "n, MD5(n), n / 8, '2026-01-01' + INTERVAL n SECOND")
		}
		l.exec("CREATE TABLE items ("+strings.Join(columns, ",")+")", "INSERT INTO items SELECT "+strings.Join(values, ",")+" FROM "+buildNumbersSQL(w.rows))
	}
}

func createComposite(l *environment, w workload) {
	l.createItems("source", w.rows)
	l.exec("CREATE TABLE items (tenant INT, uid BINARY(16), PRIMARY KEY (tenant, uid), UNIQUE (id)) SELECT id % 50 AS tenant, UNHEX(MD5(id)) AS uid, source.* FROM source")
}

func updateZipf(l *environment, w workload) {
	l.execLoop(w.rows, fmt.Sprintf("SET @id = FLOOR(POW(%d, CRC32(MD5(i)) / 4294967296)); UPDATE items SET views = views + 1 WHERE id = @id", w.size))
}

func createUnwatched(l *environment, w workload) {
	createAll(l, w)
	l.createItems("unwatched", 19)
}

func updateMostlyUnwatched(l *environment, w workload) {
	l.execLoop(w.rows/20, "UPDATE items SET views = views + 1 WHERE id = i + 1; UPDATE unwatched SET views = views + 1")
}

// newSysbenchStep runs sysbench, which changes four rows per transaction. Each size has its own seed, because a longer
// run after a shorter one would otherwise rewrite some rows with their existing values.
func newSysbenchStep(command string) func(*environment, workload) {
	return func(l *environment, w workload) {
		host, port, _ := net.SplitHostPort(l.mysql.Addr)
		l.exec("CREATE USER IF NOT EXISTS sbtest IDENTIFIED BY 'sbtest'", "GRANT ALL ON "+database+".* TO sbtest")
		output, err := exec.Command("sysbench", "oltp_write_only", "--mysql-host="+host, "--mysql-port="+port, "--mysql-db="+database, "--mysql-password=sbtest",
			fmt.Sprint("--rand-seed=", w.rows), "--time=0", fmt.Sprint("--table-size=", w.size), fmt.Sprint("--events=", w.rows/4), command).CombinedOutput()
		expect(err == nil, "sysbench (apt-get install sysbench): %v: %s", err, output)
	}
}
