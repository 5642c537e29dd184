package writeback_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/writeback"
)

func TestManyWritesBecomeOneStatement(t *testing.T) {
	runOnEachMySQL(t, func(t *testing.T, server *testenv.MySQL) {
		s := newDeployment(t, fixture.Options{MySQL: server})
		writes := make([]cache.Write, 5000)
		for i := range writes {
			writes[i] = cache.Write{Key: cache.Key{1 + i%100}, Increment: cache.Values{"views": 2}}
		}
		require.NoError(t, s.articles.WriteMany(s.ctx, writes))
		s.addViews(7, 1)
		assert.EqualValues(t, 101, s.getArticle(7).Views)
		assert.EqualValues(t, 101, s.reloadArticle(7).Views)
		assert.Zero(t, s.selectArticle(7).Views)

		assert.Equal(t, writeback.Totals{Writes: 5001, Rows: 100, Statements: 1}, s.flush())
		assert.EqualValues(t, 10_001, s.queryInt("SELECT SUM(views) FROM articles"))
		assert.EqualValues(t, 101, s.reloadArticle(7).Views)
		assert.Zero(t, s.flush())
	})
}

func TestExternalUpdatesCombineWithIncrements(t *testing.T) {
	runOnEachMySQL(t, func(t *testing.T, server *testenv.MySQL) {
		s := newDeployment(t, fixture.Options{MySQL: server, Config: strings.Replace(articleCache, "20ms", "1h", 1) + `
  title:
    key: "title:{id}"
    table: articles
    second_pass: 0s
`})
		worker := s.StartWorker()
		s.addViews(1, 3)
		s.setTitle(2, "old") // changes nothing, and is no missing row
		s.setTitle(3, "new")
		s.Exec("UPDATE articles SET views = views + 5, title = 'outside' WHERE id = 1")
		s.WaitUntilApplied()
		expected := article{ID: 1, Views: 8, Stock: 10, Title: "outside"}
		assert.Equal(t, expected, s.getArticle(1), "while the row is dirty")

		s.SetStaleKeys("title:3", "title:4")
		assert.Equal(t, writeback.Totals{Writes: 3, Rows: 3, Statements: 2}, s.flush())
		s.addViews(1, 1) // before the echo is applied, or after
		worker.WaitUntilIdle()
		assert.Equal(t, expected, s.selectArticle(1))
		assert.EqualValues(t, 9, s.getArticle(1).Views)
		assert.Equal(t, []string{"title:4"}, s.FilterCachedKeys("title:3", "title:4"))

		worker.Stop()
		assert.EqualValues(t, 9, s.selectArticle(1).Views, "a clean stop drains")
	})
}

func TestSetsKeepTheirOrderBetweenWriters(t *testing.T) {
	s := newDeployment(t, fixture.Options{})
	other := openCache[article](s)
	s.setTitle(1, "first")
	require.NoError(t, other.Set(s.ctx, cache.Values{"title": "second", "note": "n"}, 1))
	require.NoError(t, s.articles.Set(s.ctx, cache.Values{"title": "third", "note": nil}, 1))
	expected := article{ID: 1, Stock: 10, Title: "third"}
	assert.Equal(t, expected, s.getArticle(1))
	assert.Equal(t, expected, s.reloadArticle(1))
	s.flush()
	assert.Equal(t, expected, s.selectArticle(1))
}

func TestRowsWithEqualIncrementsShareAStatement(t *testing.T) {
	runOnEachMySQL(t, func(t *testing.T, server *testenv.MySQL) {
		s := newDeployment(t, fixture.Options{MySQL: server, Schema: articles +
			"INSERT IGNORE INTO articles (id) SELECT (a.id - 1) * 100 + b.id FROM articles a, articles b WHERE a.id <= 13;\n"})
		const large = 1<<53 + 1 // which a double cannot hold
		write := func() {
			writes := make([]cache.Write, 1299)
			for i := range writes {
				views := []int64{0, large}[i%2]
				if i >= 1200 {
					views = int64(i)
				}
				writes[i] = cache.Write{Key: cache.Key{1 + i}, Increment: cache.Values{"views": views, "stock": -(i % 2)}}
			}
			require.NoError(t, s.articles.WriteMany(s.ctx, writes))
		}
		write()
		s.lockRow(1300) // a flush that scanned the table would wait for it
		assert.Equal(t, writeback.Totals{Writes: 1299, Rows: 1299, Statements: 3}, s.flush())
		assert.EqualValues(t, 1299, s.queryInt("SELECT COUNT(*) FROM articles WHERE stock = 9 + id % 2"+
			" AND views = IF(id > 1200, id - 1, IF(id % 2, 0, 9007199254740993))"))

		write()
		s.Exec("DELETE FROM articles WHERE id = 1;\nUPDATE articles SET stock = 0 WHERE id = 2")
		assert.Equal(t, 2, s.flush().DeadLetters)
		assert.EqualValues(t, 599, s.queryInt("SELECT COUNT(*) FROM articles WHERE stock = 8 AND views = 2 * 9007199254740993"))
	})
}
