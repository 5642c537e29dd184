package writeback_test

import (
	"cmp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/mutation"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/internal/writer"
	"github.com/freshet-cache/freshet/writeback"
)

// useMinimalGrants switches to an account that has only the grants listed in the manual, and non-strict sessions.
func useMinimalGrants(s *deployment) {
	user := "w" + s.Database[max(0, len(s.Database)-20):]
	s.Exec(strings.ReplaceAll(`CREATE USER @u IDENTIFIED BY '`+testenv.ReaderPassword+`';
GRANT SELECT, UPDATE ON $DB.articles TO @u;
GRANT SELECT, INSERT, UPDATE, DELETE ON $DB.freshet_logs TO @u;
GRANT SELECT, INSERT, UPDATE, DELETE ON $DB.freshet_ledger TO @u;
GRANT SELECT, INSERT, UPDATE, DELETE ON $DB.freshet_dead_letters TO @u`, "@u", user))
	s.DSN = func(database string) string {
		dsn, _, _ := strings.Cut(s.MySQL.ReaderDSN(database), "?")
		return strings.Replace(dsn, testenv.ReaderUser, user, 1) + "?sql_mode=%27%27"
	}
	s.WriteConfig(s.Config)
}

func TestRejectedRowsBecomeDeadLetters(t *testing.T) {
	runOnEachMySQL(t, func(t *testing.T, server *testenv.MySQL) {
		s := newDeployment(t, fixture.Options{MySQL: server})
		useMinimalGrants(s)
		titles := map[int]string{10: "far too long", 20: "rude"}
		var writes []cache.Write
		for id := 1; id <= 100; id++ {
			title := cmp.Or(titles[id], "new")
			writes = append(writes, cache.Write{Key: cache.Key{id}, Set: cache.Values{"title": title}, Increment: cache.Values{"views": 1}})
		}
		require.NoError(t, s.articles.WriteMany(s.ctx, writes))
		s.Exec("ALTER TABLE articles MODIFY title VARCHAR(5) NOT NULL;\nDELETE FROM articles WHERE id = 30")
		flusher := s.newFlusher()
		_, err := flusher.Check(s.ctx, false)
		require.NoError(t, err)
		totals := s.flush()
		assert.Equal(t, [2]int{97, 3}, [2]int{totals.Rows, totals.DeadLetters})
		assert.EqualValues(t, 97, s.queryInt("SELECT SUM(views) FROM articles WHERE title = 'new'"))
		assert.Equal(t, article{ID: 20, Stock: 10, Title: "old"}, s.getArticle(20), "the cached row matches MySQL again")

		letters, err := flusher.ListDeadLetters(s.ctx, 0, 10)
		require.NoError(t, err)
		byKey := map[string]writeback.DeadLetter{}
		for _, letter := range letters {
			byKey[letter.Key[0]] = letter
		}
		require.Len(t, byKey, 3)
		assert.Contains(t, byKey["10"].Error, "too long")
		assert.Contains(t, byKey["20"].Error, "polite")
		assert.Contains(t, byKey["30"].Error, "no longer exists")

		require.ErrorContains(t, flusher.RetryDeadLetter(s.ctx, byKey["10"].ID), "too long")
		s.Exec("ALTER TABLE articles MODIFY title VARCHAR(20) NOT NULL")
		require.NoError(t, flusher.RetryDeadLetter(s.ctx, byKey["10"].ID))
		require.ErrorIs(t, flusher.RetryDeadLetter(s.ctx, byKey["10"].ID), writeback.ErrNoDeadLetter)
		require.NoError(t, flusher.DropDeadLetter(s.ctx, byKey["20"].ID))
		assert.Equal(t, article{ID: 10, Views: 1, Stock: 10, Title: "far too long"}, s.selectArticle(10))
		assert.EqualValues(t, 1, s.queryInt("SELECT COUNT(*) FROM freshet_dead_letters"))
	})
}

func TestWritesBeyondMaxAllowedPacketDoNotBlockTheLog(t *testing.T) {
	runOnEachMySQL(t, func(t *testing.T, server *testenv.MySQL) {
		restore := func() { server.Root().MustExec("SET GLOBAL max_allowed_packet = DEFAULT") }
		defer restore()
		server.Root().MustExec("SET GLOBAL max_allowed_packet = 1048576")
		s := newDeployment(t, fixture.Options{MySQL: server, Schema: `
CREATE TABLE articles (id INT PRIMARY KEY, title MEDIUMTEXT, note MEDIUMTEXT, views INT DEFAULT 0, stock INT DEFAULT 0);
INSERT INTO articles (id) VALUES (1), (2), (3), (4), (5)`})
		fits, tooLarge := strings.Repeat("'", 300<<10), strings.Repeat(`é"`, 200<<10)
		s.setTitle(1, fits) // too large together with the next
		s.setTitle(2, fits)
		s.setTitle(3, fits) // too large once merged
		require.NoError(t, s.articles.Set(s.ctx, cache.Values{"note": fits}, 3))
		s.setTitle(4, tooLarge)
		require.NoError(t, s.articles.Set(s.ctx, cache.Values{"note": "x"}, 4))
		s.addViews(5, 1)
		totals := s.flush()
		assert.Equal(t, [2]int{4, 1}, [2]int{totals.Rows, totals.DeadLetters})
		assert.EqualValues(t, 4*len(fits)+2, s.queryInt("SELECT SUM(LENGTH(title)) + SUM(LENGTH(note)) + SUM(views) FROM articles"))

		restore()
		flusher := s.newFlusher()
		letters, err := flusher.ListDeadLetters(s.ctx, 0, 10)
		require.NoError(t, err)
		require.Len(t, letters, 1)
		assert.Contains(t, letters[0].Error, "max_allowed_packet")
		require.NoError(t, flusher.RetryDeadLetter(s.ctx, letters[0].ID))
		assert.True(t, s.selectArticle(4).Title == tooLarge)
		assert.Zero(t, s.queryInt("SELECT COUNT(*) FROM freshet_dead_letters"))
	})
}

func TestADeadlockIsRetried(t *testing.T) {
	s := newDeployment(t, fixture.Options{})
	s.addViews(1, 1)
	s.addViews(2, 1)
	writeback.ExtendRowLockTimeout(t)
	// MySQL rolls back the lighter transaction, which is the flush.
	tx := s.DB.MustBegin()
	tx.MustExec("UPDATE articles SET stock = 9 WHERE id >= 2")
	flushed := s.startDrain(s.ctx)
	testenv.WaitUntil(t, "the flush to wait", func() bool {
		return s.queryInt("SELECT COUNT(*) FROM performance_schema.data_locks WHERE object_schema = DATABASE() AND lock_status = 'WAITING'") == 1
	})
	tx.MustExec("UPDATE articles SET stock = 9 WHERE id = 1")
	require.NoError(t, tx.Commit())
	require.ErrorContains(t, flushed(), "Deadlock")
	assert.Equal(t, writeback.Totals{Writes: 2, Rows: 2, Statements: 1}, s.flush())
}

func TestWritesForAnotherTableAreNotMisapplied(t *testing.T) {
	s := newDeployment(t, fixture.Options{Schema: articles + "CREATE TABLE drafts LIKE articles;\nINSERT INTO drafts (id) VALUES (1);\n"})
	s.addViews(1, 1)
	s.WriteConfig(strings.Replace(articleCache, "table: articles", "table: drafts", 1))
	assert.Equal(t, 1, s.flush().DeadLetters)
	assert.Zero(t, s.queryInt("SELECT views FROM drafts"))
}

func TestStatementsShrinkUntilTheyFitTheTimeout(t *testing.T) {
	server := testenv.SharedMySQL(t, testenv.MySQLOptions{Flavor: testenv.MariaDB})
	s := newDeployment(t, fixture.Options{MySQL: server})
	// A statement with more than 30 rows is killed, as a slow one would be.
	s.Exec(`CREATE TRIGGER slow BEFORE UPDATE ON articles FOR EACH ROW BEGIN SET @rows = IF(@started <=> NOW(6), @rows + 1, 1), @started = NOW(6); ` +
		`IF @rows > 30 THEN SIGNAL SQLSTATE '70100' SET MYSQL_ERRNO = 1969; END IF; END`)
	for id := 1; id <= 100; id++ {
		s.addViews(id, 1)
	}
	flusher := s.newFlusher()
	_, err := flusher.Drain(s.ctx)
	require.Error(t, err)
	totals, err := flusher.Drain(s.ctx)
	require.NoError(t, err)
	assert.Equal(t, writeback.Totals{Writes: 100, Rows: 100, Statements: 4}, totals)
}

func TestATriggersOwnErrorNumberDoesNotBlockTheLog(t *testing.T) {
	runOnEachMySQL(t, func(t *testing.T, server *testenv.MySQL) {
		s := newDeployment(t, fixture.Options{MySQL: server})
		s.DB.MustExec(`CREATE TRIGGER frozen BEFORE UPDATE ON articles FOR EACH ROW CASE OLD.id
			WHEN 1 THEN SIGNAL SQLSTATE '45000' SET MYSQL_ERRNO = 30001;
			WHEN 2 THEN SIGNAL SQLSTATE '02000';
			WHEN 3 THEN SET NEW.stock = (SELECT 1 UNION SELECT 2);
			WHEN 4 THEN SELECT n INTO @n FROM (SELECT 1 AS n UNION SELECT 2) two;
			WHEN 5 THEN SET NEW.stock = 1;
			END CASE`)
		for id := 1; id <= 6; id++ {
			s.addViews(id, 1)
		}
		assert.Equal(t, writeback.Totals{Writes: 6, Rows: 1, Statements: 1, DeadLetters: 5}, s.flush())
	})
}

func TestAnOutsideUpdateDoesNotFailAFlushUnderSnapshotIsolation(t *testing.T) {
	server := testenv.SharedMySQL(t, testenv.MySQLOptions{Flavor: testenv.MariaDB})
	s := newDeployment(t, fixture.Options{MySQL: server, DSN: func(database string) string {
		return server.RootDSN(database) + "?innodb_snapshot_isolation=ON" // the default from 11.6 on
	}})
	s.addViews(1, 1)
	writeback.ExtendRowLockTimeout(t)
	tx := s.DB.MustBegin()
	tx.MustExec("UPDATE articles SET views = views + 5 WHERE id = 1")
	flushed := s.startDrain(s.ctx)
	testenv.WaitUntil(t, "the flush to wait", func() bool {
		return s.queryInt("SELECT COUNT(*) FROM information_schema.processlist WHERE db = DATABASE() AND info LIKE 'UPDATE JSON_TABLE%'") == 1
	})
	require.NoError(t, tx.Commit())
	require.NoError(t, flushed())
	assert.EqualValues(t, 6, s.selectArticle(1).Views)
}

func TestConfigThatWouldOrphanWritesIsRefused(t *testing.T) {
	s := newDeployment(t, fixture.Options{})
	s.addViews(1, 1)
	s.flush()
	s.addViews(1, 1)
	readOnly, _, _ := strings.Cut(articleCache, "    write_back:")
	check := func(config string) error {
		s.WriteConfig(config)
		_, err := s.newFlusher().Check(s.ctx, true)
		return err
	}
	require.ErrorContains(t, check(strings.Replace(articleCache, "  article:", "  story:", 1)), "cache article")
	require.ErrorContains(t, check(readOnly), "freshet writeback flush")
	require.NoError(t, check(articleCache))
	s.flush()
	require.NoError(t, check(readOnly))
}

func TestOrphanedWritesAreReported(t *testing.T) {
	s := newDeployment(t, fixture.Options{})
	opts := s.newFlusherOptions()
	flusher, bound := writeback.New(opts), opts.Catalog.Cache("article")
	readOnly, _, _ := strings.Cut(articleCache, "    write_back:")
	s.WriteConfig(readOnly)
	worker := s.StartWorker()
	// A client refuses the write once it has seen the worker's settings, but its writer does not.
	w := writer.New(opts.Store, opts.Config, bound, opts.Log)
	defer w.Close()
	require.NoError(t, opts.Store.Logs.RegisterWrittenCache(s.ctx, "article"))
	ref, _ := bound.ParseKey("article:1")
	require.NoError(t, w.Write(s.ctx, writer.Write{Ref: ref, Edit: mutation.Edit{{Kind: mutation.Increment, Column: "views", Value: "1"}}}))
	testenv.WaitUntil(t, "the writes to show", func() bool { return len(worker.Status().WriteBack) == 1 })
	assert.Contains(t, strings.Join(worker.Status().Problems, "\n"), "unflushed writes of cache article")
	assert.Contains(t, fetchBody(t, worker.URL+"/metrics"), `freshet_writeback_backlog_writes{cache="article"} 1`)
	_, err := flusher.Drain(s.ctx)
	require.NoError(t, err)
	testenv.WaitUntil(t, "the report to go", func() bool { return len(worker.Status().WriteBack) == 0 })
}
