package writeback_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/fill"
	"github.com/freshet-cache/freshet/internal/mutation"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// holdLock runs a statement in a transaction that lasts until release is called.
func (s *deployment) holdLock(statement string) (release func()) {
	tx := s.DB.MustBegin()
	tx.MustExec(statement)
	s.t.Cleanup(func() { _ = tx.Rollback() })
	return func() { require.NoError(s.t, tx.Commit()) }
}

func TestLockedRowDelaysNoOther(t *testing.T) {
	runOnEachMySQL(t, func(t *testing.T, server *testenv.MySQL) {
		s := newDeployment(t, fixture.Options{MySQL: server})
		useMinimalGrants(s)
		s.addViews(1, 1)
		s.setTitle(1, "first")
		s.addViews(2, 1)
		release := s.holdLock("UPDATE articles SET views = views + 100 WHERE id = 1")
		flusher, stop := s.runFlusher()
		s.waitForViews(2, 1)
		testenv.WaitUntil(t, "the lock to be reported", func() bool { return strings.Contains(flusher.Status()[0].Problem, "articles(id) = (1)") })
		assert.Contains(t, s.logs.String(), "holds a lock")
		assert.Equal(t, article{ID: 1, Views: 1, Stock: 10, Title: "first"}, s.reloadArticle(1))

		s.addViews(1, 10)
		s.setTitle(1, "second")
		s.addViews(2, 1)
		s.waitForViews(2, 2)
		stop()
		letters, err := flusher.ListDeadLetters(s.ctx, 0, 10)
		require.NoError(t, err)
		assert.Empty(t, letters)

		// The deferred writes are in MySQL, and outlast both the flusher and Redis's data.
		s.flushAll()
		_, err = s.newFlusher().Drain(s.ctx)
		require.ErrorContains(t, err, "holds a lock")
		assert.Equal(t, article{ID: 1, Views: 11, Stock: 10, Title: "second"}, s.reloadArticle(1))
		release()
		s.flush()
		expected := article{ID: 1, Views: 111, Stock: 10, Title: "second"}
		assert.Equal(t, expected, s.selectArticle(1))
		assert.Equal(t, expected, s.reloadArticle(1))
		assert.Zero(t, s.queryInt("SELECT COUNT(*) FROM freshet_dead_letters"))
	})
}

func TestLockInATriggerDelaysNoOtherRow(t *testing.T) {
	s := newDeployment(t, fixture.Options{Schema: articles + `CREATE TABLE totals (id INT PRIMARY KEY, n INT);
INSERT INTO totals VALUES (1, 0), (2, 0);
CREATE TRIGGER update_total AFTER UPDATE ON articles FOR EACH ROW UPDATE totals SET n = n + 1 WHERE id = NEW.id`})
	s.addViews(1, 1)
	s.addViews(2, 1)
	release := s.holdLock("SELECT * FROM totals WHERE id = 1 FOR UPDATE")
	_, err := s.newFlusher().Drain(s.ctx)
	require.ErrorContains(t, err, "articles(id) = (1)")
	assert.EqualValues(t, 1, s.selectArticle(2).Views)
	release()
	s.drainUntilViews(2)
	assert.EqualValues(t, 2, s.queryInt("SELECT SUM(n) FROM totals"))
}

func TestTooManyLockedRowsWaitInRedis(t *testing.T) {
	s := newDeployment(t, fixture.Options{Schema: articles +
		"INSERT IGNORE INTO articles (id) SELECT (a.id - 1) * 100 + b.id FROM articles a, articles b WHERE a.id <= 11;\n"})
	writes := make([]cache.Write, 1001)
	for i := range writes {
		writes[i] = cache.Write{Key: cache.Key{1 + i}, Increment: cache.Values{"views": 1}}
	}
	require.NoError(t, s.articles.WriteMany(s.ctx, writes))
	release := s.holdLock("SELECT * FROM articles FOR UPDATE")
	_, err := s.newFlusher().Drain(s.ctx)
	require.ErrorContains(t, err, "defers at most 1000 rows")
	release()
	assert.Equal(t, 1001, s.flush().Writes)
}

const uniqueNotes = articles + "UPDATE articles SET note = CONCAT('n', id);\nALTER TABLE articles ADD UNIQUE (note);\n"

// buildSwap returns writes that swap the notes of two articles, and add a view to each.
func buildSwap(a, b int, noteA, noteB string) []cache.Write {
	return []cache.Write{
		{Key: cache.Key{a}, Increment: cache.Values{"views": 1}},
		{Key: cache.Key{b}, Increment: cache.Values{"views": 1}},
		{Key: cache.Key{a}, Set: cache.Values{"note": "temporary"}},
		{Key: cache.Key{b}, Set: cache.Values{"note": noteA}},
		{Key: cache.Key{a}, Set: cache.Values{"note": noteB}},
	}
}

func TestUniqueValuesCanBeSwapped(t *testing.T) {
	runOnEachMySQL(t, func(t *testing.T, server *testenv.MySQL) {
		s := newDeployment(t, fixture.Options{MySQL: server, Schema: uniqueNotes})
		requireNotes := func(first, second string, views int64) {
			t.Helper()
			require.Zero(t, s.flush().DeadLetters)
			assert.Equal(t, article{ID: 1, Views: views, Stock: 10, Title: "old", Note: &first}, s.selectArticle(1))
			assert.Equal(t, article{ID: 2, Views: views, Stock: 10, Title: "old", Note: &second}, s.selectArticle(2))
		}
		for _, write := range buildSwap(1, 2, "n1", "n2") {
			require.NoError(t, s.articles.Write(s.ctx, write))
		}
		requireNotes("n2", "n1", 1)

		require.NoError(t, s.articles.WriteMany(s.ctx, buildSwap(1, 2, "n2", "n1")))
		s.flushAll() // a resend keeps the order too
		s.addViews(3, 0)
		requireNotes("n1", "n2", 2)

		require.NoError(t, s.articles.WriteMany(s.ctx, buildSwap(1, 2, "n1", "n2")))
		release := s.holdLock("SELECT * FROM articles WHERE id = 1 FOR UPDATE")
		totals, err := s.newFlusher().Drain(s.ctx)
		require.ErrorContains(t, err, "holds a lock")
		require.Zero(t, totals.DeadLetters)
		release()
		requireNotes("n2", "n1", 3)
	})
}

// Every tenth article's trigger waits for one locked author.
func TestLockThatManyTriggersNeedDelaysNoOtherRow(t *testing.T) {
	runOnEachMySQL(t, func(t *testing.T, server *testenv.MySQL) {
		s := newDeployment(t, fixture.Options{MySQL: server, Schema: articles + `CREATE TABLE authors (id INT PRIMARY KEY, total INT NOT NULL DEFAULT 0);
INSERT INTO authors (id) SELECT id - 1 FROM articles WHERE id <= 10;
CREATE TRIGGER update_total AFTER UPDATE ON articles FOR EACH ROW UPDATE authors SET total = total + NEW.views - OLD.views WHERE id = NEW.id % 10`})
		for id := 1; id <= 90; id++ {
			s.addViews(id, 1)
		}
		release := s.holdLock("SELECT * FROM authors WHERE id = 0 FOR UPDATE")
		s.runFlusher()
		start := time.Now()
		testenv.WaitUntil(t, "the unaffected rows to be flushed", func() bool {
			updateStart := time.Now()
			s.Exec("UPDATE articles SET title = 'outside' WHERE id = 1")
			require.Less(t, time.Since(updateStart), 3*time.Second)
			return s.queryInt("SELECT SUM(views) FROM articles") == 81
		})
		require.Less(t, time.Since(start), 10*time.Second)
		for id := 91; id <= 93; id++ {
			start = time.Now()
			s.addViews(id, 1)
			s.waitForViews(id, 1)
			require.Less(t, time.Since(start), 4*time.Second)
		}
		assert.EqualValues(t, 1, s.reloadArticle(10).Views)
		release()
		testenv.WaitUntil(t, "all rows to be flushed", func() bool { return s.queryInt("SELECT SUM(total) FROM authors") == 93 })
		assert.EqualValues(t, 93, s.queryInt("SELECT SUM(views) FROM articles"))
	})
}

func TestFlushLocksOnlyItsRowsOfASmallTable(t *testing.T) {
	for name, keys := range map[string]string{"primary key": "PRIMARY KEY (id)", "unique key": "PRIMARY KEY (serial), UNIQUE (id)"} {
		t.Run(name, func(t *testing.T) {
			s := newDeployment(t, fixture.Options{Schema: `CREATE TABLE articles (serial INT NOT NULL, id INT NOT NULL, title TEXT, note TEXT, views INT, stock INT, ` +
				keys + `) STATS_AUTO_RECALC = 0;
INSERT INTO articles (serial, id) VALUES (1, 1);
ANALYZE TABLE articles;
INSERT INTO articles (serial, id) VALUES (2, 2);`})
			s.addViews(1, 1)
			s.holdLock("SELECT * FROM articles WHERE id = 2 FOR UPDATE")
			assert.Equal(t, 1, s.flush().Rows)
		})
	}
}

// deferWrites leaves two increments of article 1, by 7 in all, deferred.
func (s *deployment) deferWrites() (release func()) {
	s.addViews(1, 3)
	s.addViews(1, 4)
	release = s.holdLock("SELECT * FROM articles WHERE id = 1 FOR UPDATE")
	_, err := s.newFlusher().Drain(s.ctx)
	require.ErrorContains(s.t, err, "holds a lock")
	return release
}

func TestDeferredWritesCountAsBacklog(t *testing.T) {
	s := newDeployment(t, fixture.Options{})
	release := s.deferWrites()
	flusher, _ := s.runFlusher()
	testenv.WaitUntil(t, "the lock to be reported", func() bool { return flusher.Status()[0].Problem != "" })
	status := flusher.Status()[0]
	assert.Equal(t, 2, status.Backlog)
	assert.GreaterOrEqual(t, status.Oldest, 1.0) // the first flush's lock timeout
	release()
	testenv.WaitUntil(t, "the backlog to be empty", func() bool { return flusher.Status()[0].Backlog == 0 })
	assert.EqualValues(t, 7, s.selectArticle(1).Views)
}

func TestDeferredWritesAreFoundWithoutRedis(t *testing.T) {
	s := newDeployment(t, fixture.Options{})
	s.deferWrites()()
	s.flushAll()
	assert.EqualValues(t, 7, s.reloadArticle(1).Views)

	s.flushAll()
	s.WriteConfig(strings.Replace(articleCache, "  article:", "  post:", 1))
	_, err := s.newFlusher().Check(s.ctx, false)
	assert.ErrorContains(t, err, "unflushed writes of cache article")
	_, err = s.newFlusher().Drain(s.ctx)
	assert.ErrorContains(t, err, "unflushed writes of cache article")
}

func TestMissingReadGrantIsFoundAtOnce(t *testing.T) {
	s := newDeployment(t, fixture.Options{})
	useMinimalGrants(s)
	require.NoError(t, fill.CheckGrants(s.ctx, s.newFlusherOptions().Catalog.Cache("article")))
	user, _, _ := strings.Cut(s.DSN(s.Database), ":")
	s.Exec("REVOKE ALL ON $DB.freshet_dead_letters FROM " + user)
	require.ErrorContains(t, fill.CheckGrants(s.ctx, s.newFlusherOptions().Catalog.Cache("article")), "freshet_dead_letters")
}

// A fill that knows no deferral reads a row's index fields if last > trimmed, and fails
// if it cannot decode them as records.
func TestIndexFlagsOnlyDeferredRows(t *testing.T) {
	s := newDeployment(t, fixture.Options{})
	s.addViews(2, 1)
	release := s.deferWrites()
	prefix := strings.TrimSuffix(s.newFlusherOptions().Store.Logs.GetLog("article", "").VerificationKey(), "trust")
	isFlagged := func(key string) bool {
		last, _ := s.Redis.HGet(s.ctx, prefix+"state", "last").Int64()
		trimmed, _ := s.Redis.HGet(s.ctx, prefix+"state", "trimmed").Int64()
		r := mutation.Reader{Rest: s.Redis.HGet(s.ctx, prefix+"old-index", key).Val()}
		if !r.HasMore() || last <= trimmed {
			return false
		}
		r.ReadBytes(8 + 32) // a link and an entry ID
		r.ReadEdit(nil)
		return r.Err != nil
	}
	require.True(t, isFlagged("article:1"))
	s.runFlusher()
	testenv.WaitUntil(t, "the flushed records to be dropped", func() bool {
		require.True(t, isFlagged("article:1"))
		require.False(t, isFlagged("article:2"))
		return !s.Redis.HExists(s.ctx, prefix+"index", "article:2").Val() && !s.Redis.HExists(s.ctx, prefix+"old-index", "article:2").Val()
	})
	assert.EqualValues(t, 7, s.reloadArticle(1).Views)
	release()
	testenv.WaitUntil(t, "the flag to be dropped", func() bool { return !isFlagged("article:1") })
}

func TestTableLockIsNamed(t *testing.T) {
	runOnEachMySQL(t, func(t *testing.T, server *testenv.MySQL) {
		s := newDeployment(t, fixture.Options{MySQL: server})
		s.addViews(1, 1)
		flusher := s.newFlusher()
		session, err := s.DB.Conn(s.ctx)
		require.NoError(t, err)
		defer session.Close()
		_, err = session.ExecContext(s.ctx, "LOCK TABLES articles READ")
		require.NoError(t, err)
		_, err = flusher.Drain(s.ctx)
		assert.ErrorContains(t, err, "holds a lock on the table")
		_, err = session.ExecContext(s.ctx, "UNLOCK TABLES")
		require.NoError(t, err)
	})
}
