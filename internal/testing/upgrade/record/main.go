// Command record drives a release's binary on private servers, kills it, and saves
// what it stored as a fixture for package upgrade.
package main

import (
	"context"
	_ "embed"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

var (
	//go:embed caches.yaml
	cachesYAML string
	//go:embed schema.sql
	schemaSQL string
)

// recorder runs one scenario. Its methods panic on any error.
type recorder struct {
	binary, configPath, httpAddr string

	mysql *testenv.MySQL
	redis *testenv.Redis
	db    *sqlx.DB
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: record RELEASE_BINARY OUTPUT_DIRECTORY")
	}
	r, outputDirectory := &recorder{binary: os.Args[1], httpAddr: must(testenv.ReserveAddr())}, os.Args[2]
	r.mysql = must(testenv.StartMySQL(testenv.MySQLOptions{Flavor: testenv.MySQL84}))
	defer r.mysql.Close()
	r.redis = must(testenv.StartRedis(testenv.RedisOptions{Durable: true}))
	defer r.redis.Close()
	r.mysql.Root().MustExec("CREATE DATABASE shop")
	r.db = sqlx.MustOpen("mysql", r.mysql.RootDSN("shop")+"?multiStatements=true")
	r.db.MustExec(schemaSQL)

	configDirectory := must(os.MkdirTemp("", "freshet-record"))
	defer os.RemoveAll(configDirectory)
	r.configPath = filepath.Join(configDirectory, "freshet.yaml")
	writeFile(r.configPath, fmt.Sprintf("mysql: {dsn: %q}\nhttp: {listen: %q}\naudit: {rate: 0}\n%s%s", r.mysql.RootDSN("shop"), r.httpAddr, r.redis.YAML(), cachesYAML))

	r.runScenario()

	check(os.MkdirAll(outputDirectory, 0o755))
	writeFile(filepath.Join(outputDirectory, "caches.yaml"), cachesYAML)
	writeFile(filepath.Join(outputDirectory, "redis.txt"), dumpRedis(r.redis.Client()))
	writeFile(filepath.Join(outputDirectory, "mysql.sql"), dumpTables(r.db))
	dataDirectory, binlogFile := r.queryText("SELECT @@datadir"), r.getBinlogFile()
	r.mysql.Stop()
	for _, name := range []string{"auto.cnf", binlogFile} {
		writeFile(filepath.Join(outputDirectory, name), string(must(os.ReadFile(filepath.Join(dataDirectory, name)))))
	}
}

// runScenario adds a different power of ten to article 1 in each state that a write
// can have, so that the total shows which write was lost or doubled.
func (r *recorder) runScenario() {
	ctx, redis := context.Background(), r.redis.Client()
	check(r.newCommand("migrate").Run())
	worker := must(testenv.StartChild(r.newCommand("run")))
	defer worker.Kill()
	waitUntil("the worker is ready", func() bool { return r.sendRequest("GET", "/readyz", "", "") == http.StatusOK })

	// Flushed and trimmed. The writes to the deleted articles become dead letters,
	// and the long one is stored in pieces.
	r.patchArticle(1, "flushed", `{"increment":{"views":1}}`)
	r.patchArticle(3, "", `{"set":{"title":"short"},"increment":{"views":3}}`)
	r.patchArticle(4, "", `{"set":{"title":"`+strings.Repeat("é", 2500)+`"},"increment":{"views":4}}`)
	r.db.MustExec("DELETE FROM articles WHERE id IN (3, 4); SET GLOBAL max_allowed_packet = 16384")
	check(r.newCommand("writeback", "flush").Run())
	r.db.MustExec("SET GLOBAL max_allowed_packet = DEFAULT; FLUSH BINARY LOGS; UPDATE posts SET title = 'edited' WHERE id = 1")
	binlogFile := r.getBinlogFile()
	waitUntil("the checkpoint is in "+binlogFile, func() bool {
		return strings.Contains(redis.HGet(ctx, "freshet:ns:default:checkpoint", "stream:binlog").Val(), binlogFile)
	})
	waitUntil("the worker is idle", func() bool {
		status := exec.Command(r.binary, "status", "--json", "--config", r.configPath)
		return strings.Contains(strings.ReplaceAll(string(must(status.Output())), " ", ""), `"idle":true`)
	})

	for _, query := range []string{
		"user?id=1", "user?id=2", "compressed_user?id=1", "compressed_user?id=2", "article?id=1", "article?id=2",
		"posts?user_id=1&page=1&size=10", "posts?user_id=2&page=1&size=10",
	} {
		expectStatus(http.StatusOK, r.sendRequest("GET", "/v1/caches/"+query, "", ""))
	}
	check(redis.MSet(ctx, "email:ann@example.com", "Ann", "email:bob@example.com", "Bob").Err())

	// Committed to MySQL, but not trimmed: the flusher is killed between the two.
	r.patchArticle(1, "committed", `{"increment":{"views":10}}`)
	r.patchArticle(1, "", `{"increment":{"views":100}}`)
	rowLock := r.db.MustBegin()
	rowLock.MustExec("SELECT 1 FROM articles WHERE id = 1 FOR UPDATE")
	flusher := must(testenv.StartChild(r.newCommand("writeback", "flush")))
	defer flusher.Kill()
	waitUntil("the flush waits for the row lock", func() bool {
		return r.queryText("SELECT COUNT(*) FROM performance_schema.data_lock_waits") != "0"
	})

	// Only in Redis.
	r.patchArticle(1, "unflushed", `{"increment":{"views":1000}}`)
	r.patchArticle(1, "", `{"set":{"title":"unflushed"},"increment":{"views":10000}}`)
	r.patchArticle(2, "", `{"set":{"title":null}}`)

	worker.Kill()
	check(redis.Do(ctx, "CLIENT", "PAUSE", 60_000, "WRITE").Err())
	check(rowLock.Rollback())
	waitUntil("the flush commits", func() bool { return r.queryText("SELECT views FROM articles WHERE id = 1") == "111" })
	flusher.Kill()
	check(redis.ClientKillByFilter(ctx, "TYPE", "normal").Err()) // discards the paused trim
	check(redis.ClientUnpause(ctx).Err())

	// After the checkpoint.
	r.db.MustExec("UPDATE users SET name = 'Robert' WHERE id = 2; INSERT INTO users VALUES (3, 'eve@example.com', 'Eve', NULL, NULL)")
}

func (r *recorder) newCommand(args ...string) *exec.Cmd {
	cmd := exec.Command(r.binary, append(args, "--config", r.configPath)...)
	cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
	return cmd
}

// sendRequest returns the response's status code, or 0 if the worker is not listening.
func (r *recorder) sendRequest(method, path, idempotencyKey, body string) int {
	request := must(http.NewRequest(method, "http://"+r.httpAddr+path, strings.NewReader(body)))
	request.Header.Set("Idempotency-Key", idempotencyKey)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	return response.StatusCode
}

func (r *recorder) patchArticle(id int, idempotencyKey, body string) {
	expectStatus(http.StatusNoContent, r.sendRequest("PATCH", fmt.Sprint("/v1/caches/article?id=", id), idempotencyKey, body))
}

func (r *recorder) queryText(query string) (text string) {
	check(r.db.Get(&text, query))
	return text
}

func (r *recorder) getBinlogFile() string {
	return r.queryText("SELECT local->>'$.binary_log_file' FROM performance_schema.log_status")
}

func waitUntil(description string, condition func() bool) {
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			panic("timed out waiting until " + description)
		}
	}
}

func expectStatus(expected, actual int) {
	if actual != expected {
		panic(fmt.Sprintf("the response's status is %d, expected %d", actual, expected))
	}
}

func writeFile(path, content string) { check(os.WriteFile(path, []byte(content), 0o644)) }

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
