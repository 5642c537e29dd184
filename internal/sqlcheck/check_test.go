package sqlcheck

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCheckCache(t *testing.T) {
	const query = "SELECT title FROM posts WHERE id = :id"
	lookup := func(sql string) string { return onPosts + `, {table: users, lookup: "` + sql + `"}` }
	forEachServer(t, func(t *testing.T, s fixture) {
		s.dsn = s.server.ReaderDSN(s.name)
		for _, c := range []struct{ query, dependsOn, warning, failure string }{
			{query, lookup("SELECT id FROM posts WHERE user_id = :user_id"), "", ""},
			{query, `{table: "log_{n}", lookup: "SELECT id FROM log_{n} WHERE id = :level AND line = :n"}`, "", ""},
			{query, lookup("SELECT id FROM posts WHERE title = :name"), "f.yaml:8: cache c: the lookup reads all of posts", ""},
			{query, lookup("SELECT user_id AS id FROM titles WHERE title = :name"), "lacks SHOW VIEW", ""},
			{query, `{table: "none_*", lookup: "SELECT id FROM posts"}`, "no table matches it yet", ""},
			{query + " AND views < NOW()", onPosts, "f.yaml:7: cache c: the query calls NOW()", ""},
			{query + " AND views < UNIX_TIMESTAMP()", onPosts, "the query calls UNIX_TIMESTAMP()", ""},
			{query + " AND views < UNIX_TIMESTAMP('2024-01-01')", onPosts, "", ""},
			{"SELECT (SELECT user_id FROM users), :id", onBoth, "", "f.yaml:7: cache c: the query fails: Error 1242"},
			{"SELECT p.user_id, u.user_id FROM posts p, users u", onBoth, "", "two of its columns are named user_id"},
			{"DELETE FROM posts WHERE FALSE", "", "", "must be a single SELECT"},
		} {
			if strings.HasPrefix(c.query, "DELETE") {
				s.dsn = s.server.RootDSN(s.name)
			}
			db, cache := s.openCache(t, "k:{id}", c.query, c.dependsOn)
			warnings, err := CheckCache(t.Context(), db, cache)
			assert.Equal(t, c.warning == "", warnings == nil, "%v: %v", c, warnings)
			assert.Contains(t, strings.Join(warnings, "\n"), c.warning)
			if c.failure == "" {
				assert.NoError(t, err, c)
			} else {
				assert.ErrorContains(t, err, c.failure)
			}
		}
	})
}
