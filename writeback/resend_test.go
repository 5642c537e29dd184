package writeback_test

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// openClient returns a client that logs to s.logs, and its first cache.
func (s *deployment) openClient() (*cache.Client, *cache.Cache[article]) {
	s.t.Helper()
	client, err := cache.New(s.ctx, cache.Options{File: s.ConfigPath, Log: slog.New(slog.NewTextHandler(s.logs, nil))})
	require.NoError(s.t, err)
	s.t.Cleanup(func() { client.Close() })
	articles, err := cache.Of[article](client, "article")
	require.NoError(s.t, err)
	return client, articles
}

// addAndExit increments through a client that is then closed, and so resends nothing.
func (s *deployment) addAndExit(id int, views int64) {
	s.t.Helper()
	client, articles := s.openClient()
	require.NoError(s.t, articles.Increment(s.ctx, "views", views, id))
	client.Close()
}

// drainUntilViews drains until MySQL has at least the expected views in all, and requires exactly those.
func (s *deployment) drainUntilViews(expected int64) {
	s.t.Helper()
	flusher := s.newFlusher()
	const query = "SELECT SUM(views) FROM articles"
	testenv.WaitUntil(s.t, fmt.Sprint(expected, " views in MySQL"), func() bool {
		_, err := flusher.Drain(s.ctx)
		return err == nil && s.queryInt(query) >= expected
	})
	require.Equal(s.t, expected, s.queryInt(query))
}

func (s *deployment) flushAll() { require.NoError(s.t, s.Redis.FlushAll(s.ctx).Err()) }

// startReplica returns a new replica of master, once it is online.
func startReplica(t *testing.T, master *testenv.Redis) *testenv.Redis {
	replica := testenv.NewRedis(t, testenv.RedisOptions{})
	host, port, _ := strings.Cut(master.Addr, ":")
	require.NoError(t, replica.Client().Do(t.Context(), "replicaof", host, port).Err())
	testenv.WaitUntil(t, "the replica to synchronize", func() bool {
		return strings.Contains(replica.Client().Info(t.Context()).Val(), "master_link_status:up") &&
			strings.Contains(master.Client().Info(t.Context()).Val(), "state=online")
	})
	return replica
}

var hourlyArticleCache = strings.Replace(articleCache, "20ms", "1h", 1)

func TestIdleWriterResendsAfterMasterRestart(t *testing.T) {
	for _, fromSnapshot := range []bool{false, true} {
		t.Run(fmt.Sprint("from snapshot: ", fromSnapshot), func(t *testing.T) {
			master := testenv.NewRedis(t, testenv.RedisOptions{})
			startReplica(t, master)
			s := newDeployment(t, fixture.Options{Redis: master.Client(), RedisYAML: master.YAML()})
			s.addViews(1, 1)
			s.flush()
			s.addViews(1, 1)
			if fromSnapshot {
				testenv.WaitUntil(t, "a snapshot, after the replica's", func() bool { return s.Redis.Save(s.ctx).Err() == nil })
			}
			for range 50 {
				s.addViews(1, 1)
			}
			master.Kill()
			require.NoError(t, master.Start())
			s.drainUntilViews(52)
			assert.EqualValues(t, 52, s.getArticle(1).Views)
			assert.Contains(t, s.logs.String(), "level=ERROR", "the flusher cannot know that no writer has exited")
		})
	}
}

func TestWriterResendsWhenSentinelPromotesTheStaleReplica(t *testing.T) {
	sentinel := testenv.NewSentinel(t, testenv.SentinelOptions{})
	master, stale := sentinel.Nodes[0], sentinel.Nodes[1]
	confirming := startReplica(t, master)
	require.NoError(t, confirming.Client().ConfigSet(t.Context(), "replica-priority", "0").Err())
	s := newDeployment(t, fixture.Options{Redis: sentinel.Client(), RedisYAML: sentinel.YAML()})
	s.addViews(1, 2)
	s.flush()

	// The replica that is to be promoted cannot reconnect, and so misses the writes.
	require.NoError(t, stale.Client().ConfigSet(s.ctx, "masterauth", "wrong").Err())
	require.NoError(t, stale.Client().ClientKillByFilter(s.ctx, "type", "master").Err())
	for range 50 {
		s.addViews(1, 1)
	}
	confirming.Kill()
	master.Kill()
	testenv.WaitUntil(t, "the promotion", func() bool { return strings.Contains(stale.Client().Info(s.ctx).Val(), "role:master") })
	s.drainUntilViews(52)
	assert.Contains(t, s.logs.String(), "level=ERROR")
}

func TestLaterBatchDoesNotOvertakeLostOnes(t *testing.T) {
	s := newDeployment(t, fixture.Options{})
	keyed := cache.Write{Key: cache.Key{1}, Set: cache.Values{"title": "keyed"}, Increment: cache.Values{"views": 100}, IdempotencyKey: "a"}
	s.addViews(1, 1)
	restore := s.snapshotRedis()
	s.addViews(1, 10)
	s.setTitle(1, "first")
	require.NoError(t, s.articles.Write(s.ctx, keyed))
	restore()
	require.NoError(t, openCache[article](s).Write(s.ctx, keyed), "another process repeats the last lost write")
	s.addViews(1, 1000)
	expected := article{ID: 1, Views: 1111, Stock: 10, Title: "keyed"}
	assert.Equal(t, expected, s.getArticle(1))
	s.flush()
	assert.Equal(t, expected, s.selectArticle(1))

	// The writer may still retain these batches, although they are flushed.
	s.flushAll()
	s.addViews(1, 10_000)
	assert.EqualValues(t, 11_111, s.getArticle(1).Views)
	s.flush()
	assert.EqualValues(t, 11_111, s.selectArticle(1).Views)
}

func TestResentSetDoesNotOverwriteALaterOne(t *testing.T) {
	s, proxy := newProxiedDeployment(t)
	other := openCache[article](s)
	require.NoError(t, s.articles.Write(s.ctx, cache.Write{
		Key: cache.Key{1}, Set: cache.Values{"title": "earlier", "note": "kept"}, Increment: cache.Values{"views": 1},
	}))
	s.setTitle(2, "earlier")
	require.NoError(t, other.Set(s.ctx, cache.Values{"title": "later"}, 2))

	proxy.Stall() // so the earlier writes are resent last
	s.flushAll()
	require.NoError(t, other.Set(s.ctx, cache.Values{"title": "later"}, 1))
	proxy.Resume()
	s.addViews(3, 1)
	expected := []article{{ID: 1, Views: 1, Stock: 10, Title: "later", Note: new("kept")}, {ID: 2, Stock: 10, Title: "later"}}
	assert.Equal(t, expected, []article{s.getArticle(1), s.getArticle(2)})
	s.flush()
	assert.Equal(t, expected, []article{s.selectArticle(1), s.selectArticle(2)})
}

func TestCloseResendsOrReports(t *testing.T) {
	s := newDeployment(t, fixture.Options{})
	client, articles := s.openClient()
	require.NoError(t, articles.Increment(s.ctx, "views", 1, 1))
	s.flushAll()
	client.Close()
	assert.Equal(t, 1, s.flush().Writes)

	client, articles = s.openClient()
	require.NoError(t, articles.Increment(s.ctx, "views", 1, 1))
	s.RedisServer.Kill()
	client.Close()
	assert.Regexp(t, `level=ERROR msg="closing with acknowledged writes.* writes=1 `, s.logs.String())
}

func TestCloseAndCleanStopFlush(t *testing.T) {
	s := newDeployment(t, fixture.Options{Config: hourlyArticleCache})
	worker := s.StartWorker()
	s.addAndExit(1, 1)
	s.addAndExit(1, 1) // the first may have met the leader's first flush
	testenv.WaitUntil(t, "the requested flush", func() bool { return s.selectArticle(1).Views == 2 })

	require.Equal(t, "204", sendPatch(t, worker, "article?id=1", `{"increment":{"views":10}}`, ""))
	s.flushAll()
	worker.Stop()
	assert.EqualValues(t, 12, s.selectArticle(1).Views)
}

func TestRetainedMemoryIsBounded(t *testing.T) {
	s := newDeployment(t, fixture.Options{
		Config: articleCache + "      durability: memory\n",
		Schema: "CREATE TABLE articles (id INT PRIMARY KEY, title MEDIUMTEXT, note TEXT, views INT, stock INT);\nINSERT INTO articles (id) VALUES (1)",
	})
	require.NoError(t, s.Redis.ConfigSet(s.ctx, "appendonly", "no").Err())
	large := cache.Values{"title": strings.Repeat("x", 1<<20)}
	for range 128 {
		require.NoError(t, s.articles.Set(s.ctx, large, 1))
	}
	err := s.articles.Set(s.ctx, large, 1)
	require.ErrorIs(t, err, cache.ErrBacklogFull)
	assert.ErrorContains(t, err, "128 MiB")
	assert.Equal(t, 128, s.flush().Writes)
	testenv.WaitUntil(t, "the flushed batches to be released", func() bool { return s.articles.Set(s.ctx, large, 1) == nil })
}

func TestUnavailableConfirmationCommandIsRefused(t *testing.T) {
	for command, args := range map[string][]string{"wait": nil, "waitaof": {"--appendonly", "yes"}} {
		t.Run(command, func(t *testing.T) {
			master := testenv.NewRedis(t, testenv.RedisOptions{Args: args})
			if command == "wait" {
				startReplica(t, master)
			}
			s := newDeployment(t, fixture.Options{Redis: master.Client(), RedisYAML: master.YAML()})
			_, err := s.newFlusher().Check(s.ctx, false)
			require.NoError(t, err)

			require.NoError(t, s.Redis.Do(s.ctx, "acl", "setuser", "default", "-"+command).Err())
			_, err = s.newFlusher().Check(s.ctx, false)
			assert.ErrorContains(t, err, "+"+command)
			assert.ErrorIs(t, s.articles.Increment(s.ctx, "views", 1, 1), cache.ErrNotDurable)
			assert.Zero(t, s.flush().Writes)
		})
	}
}
