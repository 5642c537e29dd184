package writeback_test

import (
	"fmt"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestBadWritesAreRefusedAtTheCall(t *testing.T) {
	s := newDeployment(t, fixture.Options{})
	s.addViews(1, 5)
	for problem, write := range map[string]cache.Write{
		"not listed under write_back.set":       {Set: cache.Values{"views": 1}},
		"not listed under write_back.increment": {Increment: cache.Values{"id": 1}},
		"cannot take a value of this type":      {Set: cache.Values{"title": 1}},
		"cannot be NULL":                        {Set: cache.Values{"title": nil}},
		"at most 20 characters":                 {Set: cache.Values{"title": strings.Repeat("é", 21)}},
		"must be UTF-8":                         {Set: cache.Values{"title": "\xff"}},
		"named twice":                           {Set: cache.Values{"title": "a", "TITLE": "b"}},
		"a number that fits bigint":             {Increment: cache.Values{"views": 1.5}},
		"to 9223372036854775807":                {Set: cache.Values{"title": "a"}, Increment: cache.Values{"views": math.MaxInt64 - 4}},
		"from 0 to 65535":                       {Increment: cache.Values{"stock": -11}},
	} {
		for range 2 {
			write.Key = cache.Key{1}
			err := s.articles.Write(s.ctx, write)
			assert.ErrorAs(t, err, new(*cache.ValueError))
			assert.ErrorContains(t, err, problem)
			require.NoError(t, s.articles.Evict(s.ctx, 1)) // the same must hold for a row that is not cached
		}
	}
	assert.ErrorIs(t, s.articles.Increment(s.ctx, "views", 1, 404), cache.ErrNotFound)
	assert.ErrorContains(t, s.articles.Set(s.ctx, nil, 1), "neither sets nor increments")

	err := s.articles.WriteMany(s.ctx, []cache.Write{
		{Key: cache.Key{404}, Increment: cache.Values{"views": 1}},
		{Key: cache.Key{1}, Increment: cache.Values{"views": 1}},
	})
	var each *cache.WriteErrors
	require.ErrorAs(t, err, &each)
	assert.Equal(t, []error{cache.ErrNotFound, nil}, each.Each)
	assert.Equal(t, 2, s.flush().Writes)
	assert.Equal(t, article{ID: 1, Views: 6, Stock: 10, Title: "old"}, s.selectArticle(1))
}

func TestRacingDecrementsStopAtZero(t *testing.T) {
	s := newDeployment(t, fixture.Options{})
	clients := []*cache.Cache[article]{s.articles, openCache[article](s)}
	var callers sync.WaitGroup
	var sold atomic.Int64
	for i := range 64 {
		callers.Go(func() {
			if err := clients[i%2].Increment(s.ctx, "stock", -1, 1); err == nil {
				sold.Add(1)
			} else {
				assert.ErrorContains(t, err, "would overflow")
			}
		})
	}
	callers.Wait()
	assert.EqualValues(t, 10, sold.Load())
	assert.Zero(t, s.flush().DeadLetters)
	assert.Zero(t, s.selectArticle(1).Stock)
}

func TestVerifiedRowsLastUntilARelevantChange(t *testing.T) {
	s := newDeployment(t, fixture.Options{})
	worker := s.StartWorker()
	learn := func(id int) {
		s.addViews(id, 1)
		s.flush()
		worker.WaitUntilIdle()
		s.addViews(id, 1)
		require.Empty(t, s.FilterCachedKeys(fmt.Sprint("article:", id)), "the echo of a flush costs no load")
		s.flush()
	}
	for id, change := range []string{1: "DELETE FROM articles WHERE id = 1", "UPDATE articles SET id = 200 WHERE id = 2", "", "TRUNCATE articles"} {
		if change == "" {
			continue
		}
		learn(id)
		s.Exec(change)
		worker.WaitUntilIdle()
		assert.ErrorIs(t, s.articles.Increment(s.ctx, "views", 1, id), cache.ErrNotFound, change)
	}

	s.Exec("INSERT INTO articles (id) VALUES (5), (6)")
	worker.WaitUntilIdle()
	learn(5)
	s.Exec("UPDATE articles SET views = 9223372036854775807 WHERE id = 5")
	worker.WaitUntilIdle()
	assert.ErrorContains(t, s.articles.Increment(s.ctx, "views", 1, 5), "would overflow")
}

func TestVerifiedRowIsDroppedWhenAnotherWriterReachesItsLimit(t *testing.T) {
	s := newDeployment(t, fixture.Options{})
	s.addViews(1, 1)
	require.NoError(t, openCache[article](s).Increment(s.ctx, "views", math.MaxInt64-1, 1))
	require.NoError(t, s.articles.Evict(s.ctx, 1))
	assert.ErrorContains(t, s.articles.Increment(s.ctx, "views", 1, 1), "would overflow")
}

func TestTheBacklogStopsAtItsLimit(t *testing.T) {
	opts, proxy := newMySQLProxy(t, nil)
	opts.Config = articleCache + "      max_backlog: 5\n"
	s := newDeployment(t, opts)
	worker := s.StartWorker()
	s.addViews(1, 1)
	s.flush()
	worker.WaitUntilIdle()

	proxy.Retarget(testenv.FreeAddr(t))
	proxy.CloseConnections()
	for range 5 {
		s.addViews(1, 1)
	}
	assert.ErrorIs(t, s.articles.Increment(s.ctx, "views", 1, 1), cache.ErrBacklogFull)
	assert.Equal(t, "503 backlog_full", sendPatch(t, worker, "article?id=1", `{"increment":{"views":1}}`, ""))
	testenv.WaitUntil(t, "the backlog to show", func() bool {
		status := worker.Status().WriteBack[0]
		return status.Backlog == 5 && status.Oldest > 0 && status.Problem != ""
	})
	assert.Contains(t, fetchBody(t, worker.URL+"/metrics"), `freshet_writeback_backlog_writes{cache="article"} 5`)

	proxy.Retarget(s.MySQL.Addr)
	testenv.WaitUntil(t, "the backlog to go", func() bool { return s.articles.Increment(s.ctx, "views", 0, 1) == nil })
	assert.EqualValues(t, 6, s.selectArticle(1).Views)
	assert.Zero(t, s.queryInt("SELECT COUNT(*) FROM freshet_dead_letters"))
}

func TestSettingsThatCannotWorkAreRefused(t *testing.T) {
	s := newDeployment(t, fixture.Options{Schema: articles + `
CREATE TABLE plain (id INT PRIMARY KEY, n INT) ENGINE = MyISAM;
CREATE TABLE odd (name CHAR(5) PRIMARY KEY, n INT, f DOUBLE, g INT AS (n + 1));
`})
	for problem, settings := range map[string]string{
		"make a cache for each table": `key: "k:{id}", table: "art*", columns: all, write_back: {increment: [views]}`,
		"ENGINE = InnoDB":             `key: "k:{id}", table: plain, columns: all, write_back: {increment: [n]}`,
		"add name to columns":         `key: "k:{name}", table: odd, columns: [n], write_back: {increment: [n]}`,
		"only integer and DECIMAL":    `key: "k:{name}", table: odd, columns: all, write_back: {increment: [f]}`,
		"g is generated":              `key: "k:{name}", table: odd, columns: all, write_back: {set: [g]}`,
	} {
		s.WriteConfig("caches:\n  c: {store: hash, " + settings + "}\n")
		_, err := s.newFlusher().Check(s.ctx, false)
		assert.ErrorContains(t, err, problem)
	}
	s.DSN = s.MySQL.ReaderDSN
	s.WriteConfig(articleCache)
	_, err := s.newFlusher().Check(s.ctx, false)
	assert.ErrorContains(t, err, "GRANT UPDATE ON")
}
