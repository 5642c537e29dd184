package writeback_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/writeback"
)

// newProxiedDeployment returns a deployment whose client reaches Redis through a proxy. Clients and flushers
// created later connect directly.
func newProxiedDeployment(t *testing.T) (*deployment, *testenv.Proxy) {
	server := testenv.NewRedis(t, testenv.RedisOptions{Args: fsyncAlwaysArgs})
	proxy := testenv.NewProxy(t, server.Addr)
	s := newDeployment(t, fixture.Options{Redis: server.Client(), RedisYAML: strings.Replace(server.YAML(), server.Addr, proxy.Addr, 1)})
	s.RedisServer, s.RedisYAML = server, server.YAML()
	s.WriteConfig(s.Config)
	return s, proxy
}

func TestAResentBatchCountsOnce(t *testing.T) {
	s, proxy := newProxiedDeployment(t)
	s.addViews(1, 1)
	dropped := proxy.DropReplyTo("articles(id)")
	s.addViews(1, 10)
	<-dropped
	assert.Equal(t, "11", s.Redis.HGet(s.ctx, "article:1", "views").Val())
	assert.Equal(t, 2, s.flush().Writes)
	assert.EqualValues(t, 11, s.selectArticle(1).Views)
}

// The batch is logged and flushed, its reply is lost, and Redis is restored to an earlier state without the row.
// The resent batch is therefore rejected first, and then logged again.
func TestABatchResentToAnOlderRedisCountsOnce(t *testing.T) {
	s, proxy := newProxiedDeployment(t)
	s.addViews(2, 1)
	restore := s.snapshotRedis()
	s.addViews(1, 0)
	proxy.Retarget(testenv.FreeAddr(t))
	dropped, done := proxy.DropReplyTo("articles(id)"), make(chan error)
	go func() { done <- s.articles.Increment(s.ctx, "stock", -3, 1) }()
	<-dropped
	s.flush()
	require.EqualValues(t, 7, s.selectArticle(1).Stock)

	restore()
	proxy.Retarget(s.RedisServer.Addr)
	require.NoError(t, <-done)
	assert.Zero(t, s.flush().Writes)
	assert.EqualValues(t, 7, s.selectArticle(1).Stock)
	assert.EqualValues(t, 7, s.getArticle(1).Stock)
}

func TestAnUncertainWriteIsSafeToRetryWithItsKey(t *testing.T) {
	s, proxy := newProxiedDeployment(t)
	s.addViews(1, 1)
	write := cache.Write{Key: cache.Key{1}, Increment: cache.Values{"views": 10}, IdempotencyKey: "a"}
	proxy.Retarget(testenv.FreeAddr(t))
	ctx, cancel := context.WithCancel(s.ctx)
	dropped := proxy.DropReplyTo("articles(id)")
	go func() { <-dropped; cancel() }()
	require.ErrorIs(t, s.articles.Write(ctx, write), cache.ErrUncertain)

	require.NoError(t, openCache[article](s).Write(s.ctx, write))
	s.flush()
	assert.EqualValues(t, 11, s.selectArticle(1).Views)

	// Redis loses the idempotency key, but the ledger keeps it.
	require.NoError(t, s.Redis.FlushAll(s.ctx).Err())
	require.NoError(t, openCache[article](s).Write(s.ctx, write))
	s.flush()
	assert.EqualValues(t, 11, s.selectArticle(1).Views)
}

func TestALostCommitReplyCountsOnce(t *testing.T) {
	runOnEachMySQL(t, func(t *testing.T, server *testenv.MySQL) {
		opts, proxy := newMySQLProxy(t, server)
		s := newDeployment(t, opts)
		s.addViews(1, 5)
		s.setTitle(2, "first")
		flusher := s.newFlusher()
		proxy.DropReplyTo("COMMIT")
		_, err := flusher.Drain(s.ctx)
		require.Error(t, err)
		require.EqualValues(t, 5, s.selectArticle(1).Views)
		assert.EqualValues(t, 5, s.reloadArticle(1).Views, "the write is in MySQL and still in the log")

		s.addViews(1, 1)
		s.Exec("UPDATE articles SET title = 'outside' WHERE id = 2")
		totals, err := flusher.Drain(s.ctx)
		require.NoError(t, err)
		assert.Equal(t, 1, totals.Writes)
		assert.EqualValues(t, 6, s.selectArticle(1).Views)
		assert.Equal(t, "outside", s.selectArticle(2).Title)
	})
}

// lockRow locks article id. waitForBlocked returns when the given number of statements are blocked on the lock.
func (s *deployment) lockRow(id int) (waitForBlocked func(waiting int64), unlock func()) {
	writeback.ExtendRowLockTimeout(s.t)
	tx := s.DB.MustBegin()
	tx.MustExec("SELECT * FROM articles WHERE id = ? FOR UPDATE", id)
	s.t.Cleanup(func() { _ = tx.Rollback() })
	return func(waiting int64) {
		testenv.WaitUntil(s.t, "the flush to wait", func() bool {
			return waiting == s.queryInt("SELECT COUNT(*) FROM information_schema.processlist WHERE db = DATABASE()"+
				" AND (info LIKE 'UPDATE JSON_TABLE%' OR info LIKE 'INSERT INTO %freshet_logs%log = log')")
		})
	}, func() { require.NoError(s.t, tx.Rollback()) }
}

// startDrain starts a drain in a goroutine, and returns a function that waits for it.
func (s *deployment) startDrain(ctx context.Context) func() error {
	flusher, done := s.newFlusher(), make(chan error, 1)
	go func() { _, err := flusher.Drain(ctx); done <- err }()
	return func() error { return <-done }
}

func TestAFlusherThatStopsMidFlushLosesNothing(t *testing.T) {
	s := newDeployment(t, fixture.Options{})
	for id := 1; id <= 100; id++ {
		s.addViews(id, 1)
	}
	waitForBlocked, unlock := s.lockRow(50)
	ctx, kill := context.WithCancel(s.ctx)
	first := s.startDrain(ctx)
	waitForBlocked(1)
	kill()
	require.Error(t, first())
	unlock()
	assert.Equal(t, 100, s.flush().Writes)
	assert.EqualValues(t, 100, s.queryInt("SELECT SUM(views) FROM articles"))
}

func TestTwoFlushersAndAWriteMidFlush(t *testing.T) {
	runOnEachMySQL(t, func(t *testing.T, server *testenv.MySQL) {
		s := newDeployment(t, fixture.Options{MySQL: server})
		s.addViews(1, 5)
		s.setTitle(1, "first")
		waitForBlocked, unlock := s.lockRow(1)
		first := s.startDrain(s.ctx)
		waitForBlocked(1)
		second := s.startDrain(s.ctx)
		waitForBlocked(2)
		s.addViews(1, 1)
		s.setTitle(1, "rewritten")
		unlock()
		require.NoError(t, first())
		require.NoError(t, second())
		assert.Equal(t, article{ID: 1, Views: 5, Stock: 10, Title: "first"}, s.selectArticle(1))

		assert.Equal(t, 2, s.flush().Writes, "the second flusher's trim must not take what came later")
		assert.Equal(t, article{ID: 1, Views: 6, Stock: 10, Title: "rewritten"}, s.selectArticle(1))
	})
}

func TestAnOldSnapshotIsNotFlushedAgain(t *testing.T) {
	s := newDeployment(t, fixture.Options{})
	s.addViews(1, 1)
	s.setTitle(1, "first")
	restore := s.snapshotRedis()
	s.addViews(1, 10)
	s.setTitle(1, "second")
	s.flush()

	restore()
	s.addViews(1, 100)
	expected := article{ID: 1, Views: 111, Stock: 10, Title: "second"}
	assert.Equal(t, expected, s.reloadArticle(1))
	assert.Equal(t, 1, s.flush().Writes)
	assert.Equal(t, expected, s.selectArticle(1))

	restore()
	s.flush()
	assert.Equal(t, expected, s.selectArticle(1))
	assert.Equal(t, expected, s.getArticle(1))
	assert.Contains(t, s.logs.String(), "gone back to an older write-back log")
}

func TestAPrunedLedgerStillStopsAnOldSnapshot(t *testing.T) {
	s := newDeployment(t, fixture.Options{})
	s.addAndExit(1, 1)
	// The entry and its ledger row are made to look a year old.
	const entries = "freshet:w:default:article:entries"
	require.NoError(t, s.Redis.Eval(s.ctx, `local e = redis.call('LINDEX', KEYS[1], 0)
return redis.call('LSET', KEYS[1], 0, struct.pack('>d', struct.unpack('>d', e) - 3e13) .. e:sub(9))`, []string{entries}).Err())
	restore := s.snapshotRedis()
	s.flush()
	s.Exec("UPDATE freshet_ledger SET flushed_at = flushed_at - INTERVAL 1 YEAR")
	require.NoError(t, openCache[article](s).Increment(s.ctx, "views", 1, 2))
	s.flush()
	require.EqualValues(t, 1, s.queryInt("SELECT COUNT(*) FROM freshet_ledger"), "only the second writer is left")

	restore()
	s.addViews(1, 10)
	assert.Equal(t, writeback.Totals{Writes: 2, Rows: 1, Statements: 1, DeadLetters: 1}, s.flush())
	assert.EqualValues(t, 11, s.selectArticle(1).Views)
	assert.EqualValues(t, 11, s.getArticle(1).Views)
}

func TestAFlushedRedisIsReportedOnce(t *testing.T) {
	s := newDeployment(t, fixture.Options{})
	s.flush()
	s.addViews(1, 1)
	require.NoError(t, s.Redis.FlushDB(s.ctx).Err())
	s.addViews(1, 10)
	flusher := s.newFlusher()
	_, err := flusher.Drain(s.ctx)
	require.NoError(t, err)
	s.flush()
	assert.Equal(t, 1, flusher.Status()[0].Losses)
	assert.Equal(t, 1, strings.Count(s.logs.String(), `level=ERROR msg="Redis has lost the write-back log`))
	assert.EqualValues(t, 11, s.selectArticle(1).Views)
}

func TestAKilledRedisLosesNothing(t *testing.T) {
	s := newDeployment(t, fixture.Options{})
	s.runUnderLoad(func(func()) {
		s.RedisServer.Kill()
		require.NoError(t, s.RedisServer.Start())
	})
	assert.NotContains(t, s.logs.String(), "level=ERROR")
}
