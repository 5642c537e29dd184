package writeback_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestRejectedSetFailsNoOtherWrite(t *testing.T) {
	s := newDeployment(t, fixture.Options{})
	s.addViews(1, 1)
	require.NoError(t, s.articles.WriteMany(s.ctx, []cache.Write{
		{Key: cache.Key{1}, Set: cache.Values{"note": "valid"}},
		{Key: cache.Key{1}, Set: cache.Values{"title": "rude"}, Increment: cache.Values{"stock": 1}},
		{Key: cache.Key{1}, Increment: cache.Values{"views": 10}},
	}))
	assert.Equal(t, 1, s.flush().DeadLetters)
	expected := article{ID: 1, Views: 11, Stock: 10, Title: "old", Note: new("valid")}
	assert.Equal(t, expected, s.selectArticle(1))
	assert.Equal(t, expected, s.getArticle(1))
	letters, err := s.newFlusher().ListDeadLetters(s.ctx, 0, 10)
	require.NoError(t, err)
	assert.Equal(t, map[string]*string{"title": new("rude")}, letters[0].Set)
	assert.Equal(t, map[string]string{"stock": "1"}, letters[0].Increment)
}

func TestValuesThatTheColumnCannotHoldAreRefused(t *testing.T) {
	runOnEachMySQL(t, func(t *testing.T, server *testenv.MySQL) {
		s := newDeployment(t, fixture.Options{MySQL: server, Schema: `
CREATE TABLE texts (id INT PRIMARY KEY, mb3 VARCHAR(9) CHARSET utf8mb3, western VARCHAR(9) CHARSET latin1, plain VARCHAR(9) CHARSET ascii,
  chinese TINYTEXT CHARSET gbk, wide VARCHAR(9) CHARSET ucs2, tiny TINYTEXT CHARSET utf8mb4, moment TIMESTAMP NULL);
INSERT INTO texts (id) VALUES (1)`, Config: `
caches:
  text: {key: "text:{id}", table: texts, store: hash, columns: all, write_back: {set: [mb3, western, plain, chinese, wide, tiny, moment]}}
`})
		for _, c := range []struct{ column, valid, invalid string }{
			{"mb3", "图é", "a😀"},
			{"western", "é€?", "é图"},
			{"plain", "a?", "é"},
			{"chinese", "图", "😀"},
			{"chinese", strings.Repeat("图", 127), strings.Repeat("图", 128)},
			{"wide", "图", "😀"},
			{"tiny", strings.Repeat("é", 127), strings.Repeat("é", 128)},
			{"moment", "1970-01-01 00:00:01", "1969-12-31 23:59:59"},
			{"moment", "2038-01-19 03:14:07", "2107-01-01 00:00:00"},
		} {
			assert.ErrorAs(t, s.articles.Set(s.ctx, cache.Values{c.column: c.invalid}, 1), new(*cache.ValueError), c.column)
			require.NoError(t, s.articles.Set(s.ctx, cache.Values{c.column: c.valid}, 1), c.column)
			assert.Zero(t, s.flush().DeadLetters, c.column)
		}
		// Whether this fits depends on the server.
		if err := s.articles.Set(s.ctx, cache.Values{"moment": "2040-01-01 00:00:00"}, 1); err != nil {
			assert.ErrorAs(t, err, new(*cache.ValueError))
		}
		assert.Zero(t, s.flush().DeadLetters)
	})
}

func TestReadsFollowAKeyChangedToACollationVariant(t *testing.T) {
	s := newDeployment(t, fixture.Options{Schema: `
CREATE TABLE tags (name VARCHAR(20) PRIMARY KEY, views INT NOT NULL);
INSERT INTO tags VALUES ('ed', 0), ('Café', 0);
CREATE TABLE codes (name VARCHAR(20) COLLATE utf8mb4_0900_bin PRIMARY KEY, views INT NOT NULL);
INSERT INTO codes VALUES ('a', 0), ('A', 0);
`, Config: `
caches:
  tag: {key: "tag:{name}", table: tags, store: hash, columns: all, write_back: {increment: [views]}}
`})
	readViews := func(c *cache.Cache[article], name string) string {
		require.NoError(t, c.Evict(s.ctx, name))
		fields, err := c.Fields(s.ctx, []string{"views"}, name)
		require.NoError(t, err)
		return fields["views"]
	}
	for before, after := range map[string]string{"ed": "ED", "Café": "CAFE"} {
		require.NoError(t, s.articles.Increment(s.ctx, "views", 1, before))
		s.DB.MustExec("UPDATE tags SET name = ? WHERE name = ?", after, before)
		assert.Equal(t, "1", readViews(s.articles, before))
		assert.Equal(t, "1", readViews(s.articles, after))
		require.NoError(t, s.articles.Increment(s.ctx, "views", 10, after))
		assert.Equal(t, "11", readViews(s.articles, after))
		s.flush()
		assert.Equal(t, "11", readViews(s.articles, after))
	}

	s.WriteConfig(strings.ReplaceAll(s.Config, "tag", "code"))
	codes := openCache[article](s)
	require.NoError(t, codes.Increment(s.ctx, "views", 1, "a"))
	assert.Equal(t, "0", readViews(codes, "A"), "under a binary collation they are two rows")
}

func TestRepeatedIdempotencyKeyIsReadOnceAfterFlushAll(t *testing.T) {
	s := newDeployment(t, fixture.Options{})
	write := cache.Write{Key: cache.Key{1}, Increment: cache.Values{"views": 1, "stock": -6}, IdempotencyKey: "a"}
	client, articles := s.openClient()
	require.NoError(t, articles.Write(s.ctx, write))
	s.flush()
	client.Close()
	s.flushAll()
	require.NoError(t, s.articles.Write(s.ctx, write), "a second decrement would overflow")
	assert.Equal(t, article{ID: 1, Views: 1, Stock: 4, Title: "old"}, s.getArticle(1))
}

func TestCommandsNeedNoReplicationGrantAndNoOtherCache(t *testing.T) {
	s := newDeployment(t, fixture.Options{})
	s.addViews(1, 1)
	s.Config += "  broken: {key: 'broken:{id}', table: absent}\n"
	useMinimalGrants(s)
	for _, args := range [][]string{{"writeback", "flush"}, {"writeback", "dead", "list"}} {
		result := s.RunCommand(append(args, "--config", s.ConfigPath)...)
		assert.Zero(t, result.Code, result.Stderr)
	}
	assert.EqualValues(t, 1, s.selectArticle(1).Views)
}

func TestWritesToManyLargeUncachedRows(t *testing.T) {
	s := newDeployment(t, fixture.Options{
		Schema: articles + "ALTER TABLE articles MODIFY note MEDIUMTEXT;\nUPDATE articles SET note = REPEAT('x', 1000000) WHERE id <= 70;\n",
	})
	writes := make([]cache.Write, 70)
	for i := range writes {
		writes[i] = cache.Write{Key: cache.Key{1 + i}, Increment: cache.Values{"views": 1}}
	}
	require.NoError(t, s.articles.WriteMany(s.ctx, writes))
	assert.Equal(t, len(writes), s.flush().Rows)
}
