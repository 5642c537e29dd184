package main

import (
	"context"
	_ "embed"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

var (
	//go:embed shop.sql
	shopSQL string
	//go:embed freshet.yaml
	configYAML []byte
)

// environment holds the running servers, the worker, and an application's connections.
type environment struct {
	mysql  *testenv.MySQL
	redis  *testenv.Redis
	db     *sqlx.DB
	client *cache.Client

	binary, dir, listenAddr string
	closers                 []func()
}

// open starts the servers and the worker. Call close even if it fails.
func (s *environment) open(ctx context.Context) error {
	for _, step := range []func(context.Context) error{s.startServers, s.configure, s.startWorker, s.connect} {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *environment) close() {
	for _, closer := range slices.Backward(s.closers) {
		closer()
	}
}

func (s *environment) startServers(ctx context.Context) (err error) {
	if s.mysql, err = testenv.StartMySQL(testenv.MySQLOptions{}); err != nil {
		return err
	}
	s.closers = append(s.closers, s.mysql.Close)
	if s.redis, err = testenv.StartRedis(testenv.RedisOptions{Durable: true}); err != nil {
		return err
	}
	s.closers = append(s.closers, s.redis.Close)
	_, err = s.mysql.Root().ExecContext(ctx, shopSQL)
	return err
}

// configure builds Freshet, writes the config file, and sets its variables for this process and its children.
func (s *environment) configure(context.Context) (err error) {
	if s.binary, err = testenv.BuildFreshet(); err != nil {
		return err
	}
	s.dir = filepath.Dir(s.binary) // removed when this process exits, even if it is killed
	if s.listenAddr, err = testenv.ReserveAddr(); err != nil {
		return err
	}
	for _, variable := range s.listVariables() {
		if err := os.Setenv(variable[0], variable[1]); err != nil {
			return err
		}
	}
	return os.WriteFile(s.joinPath("freshet.yaml"), configYAML, 0o600)
}

func (s *environment) listVariables() [][2]string {
	return [][2]string{{"MYSQL_DSN", s.mysql.RootDSN("shop")}, {"REDIS_URL", s.redis.URL()}, {"FRESHET_LISTEN", s.listenAddr}}
}

func (s *environment) startWorker(ctx context.Context) error {
	if err := s.runFreshet(ctx, "migrate"); err != nil {
		return err
	}
	log, err := os.Create(s.joinPath("worker.log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(s.binary, "run", "--trust-existing")
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.dir, log, log
	worker, err := testenv.StartChild(cmd)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, worker.Kill)
	if err := s.runFreshet(ctx, "wait"); err != nil {
		return fmt.Errorf("%w\nThe worker's log:\n%s", err, s.readWorkerLog())
	}
	return nil
}

func (s *environment) connect(ctx context.Context) (err error) {
	if s.db, err = sqlx.Open("mysql", s.mysql.RootDSN("shop")); err != nil {
		return err
	}
	s.closers = append(s.closers, func() { s.db.Close() })
	if s.client, err = cache.Open(ctx, s.joinPath("freshet.yaml")); err != nil {
		return err
	}
	s.closers = append(s.closers, func() { s.client.Close() })
	return nil
}

// runFreshet runs one freshet command to completion.
func (s *environment) runFreshet(ctx context.Context, args ...string) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, s.binary, args...)
	cmd.Dir = s.dir
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("freshet %s: %w\n%s", args[0], err, output)
	}
	return nil
}

func (s *environment) joinPath(name string) string { return filepath.Join(s.dir, name) }

func (s *environment) readWorkerLog() string {
	text, err := os.ReadFile(s.joinPath("worker.log"))
	if err != nil {
		return err.Error()
	}
	return string(text)
}

func (s *environment) printConnectionHelp(out io.Writer) {
	host, port, _ := net.SplitHostPort(s.mysql.Addr)
	fmt.Fprintf(out, "\nThe demo runs until Ctrl-C. Its status page is http://%s/. In another terminal:\n\n", s.listenAddr)
	fmt.Fprintf(out, "  mysql -h %s -P %s -u root -p%s shop\n", host, port, testenv.RootPassword)
	fmt.Fprintf(out, "  redis-cli -u %s\n", s.redis.URL())
	fmt.Fprintf(out, "  curl 'http://%s/v1/caches/product?id=1'\n\n", s.listenAddr)
	for _, variable := range s.listVariables() {
		fmt.Fprintf(out, "  export %s='%s'\n", variable[0], variable[1])
	}
	fmt.Fprintf(out, "  %s status --config %s\n", s.binary, s.joinPath("freshet.yaml"))
}
