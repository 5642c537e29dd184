package main_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/fixture"
)

func TestCheckFailsOnColonUntilPatternIsSet(t *testing.T) {
	t.Parallel()
	const unambiguousCaches = `
caches:
  posts: {key: "name:{name}:posts", table: users}
  stored: {key: "stored:{name}", store: json, query: "SELECT id FROM users WHERE name = :name", depends_on: [{table: users}]}
  user: {key: "user:{id}", table: users}
  hashed: {key: "hashed:{name|md5}", table: users}
`
	r := fixture.New(t, fixture.Options{Schema: usersTable, Config: unambiguousCaches + `  named: {key: "name:{name}", table: users}`})
	r.SetStaleKeys("name:ann", "name:ann:posts", "stored:std::vector", "user:1:cart", "hashed:a:b", "user:7", "user:007")
	result := r.RunCommand("check")
	require.Zero(t, result.Code, result.Stdout)
	require.Contains(t, result.Stdout, "cache hashed: the key holds only a hash of {name}")
	require.Contains(t, result.Stdout, `cache user: the key "user:007" spells {id} otherwise than a change does, which evicts "user:7"`)

	r.SetStaleKeys("name:https://example.com/a")
	result = r.RunCommand("check")
	require.Equal(t, 1, result.Code)
	require.Contains(t, result.Stdout, `cache named: the key "name:https://example.com/a" would fit "name:{name}" but for a colon in {name}`)
	require.Contains(t, result.Stdout, `set params.name.pattern to ".*" if such keys are this cache's, or to "[^:]*"`)

	for _, pattern := range []string{".*", "[^:]*"} {
		r.WriteConfig(unambiguousCaches + `  named: {key: "name:{name}", table: users, params: {name: {pattern: "` + pattern + `"}}}`)
		result = r.RunCommand("check")
		require.Zero(t, result.Code, result.Stdout)
	}
}

func TestCheckWarnsWithoutTracking(t *testing.T) {
	t.Parallel()
	const local = `caches: {user: {key: "user:{id}", table: users, local: true}}`
	r := fixture.New(t, fixture.Options{Schema: usersTable, Config: local})
	require.NotContains(t, r.RunCommand("check").Stdout, "warning")

	require.NoError(t, r.Redis.Do(t.Context(), "acl", "setuser", "default", "-client|tracking").Err())
	for config, expected := range map[string]string{
		local: "CLIENT TRACKING: .*`local: true` has no effect",
		`caches: {named: {key: "name:{name}", table: users}}`:                                                                                           "CLIENT TRACKING: .*no key index",
		`caches: {pages: {key: "page:{n}", params: {n: {type: int}}, depends_on: [{table: users}]}}`:                                                    "CLIENT TRACKING: .*no key index",
		`caches: {card: {key: "card:{id}:{n}", params: {n: {type: int}}, depends_on: [{table: users, lookup: "SELECT id FROM users WHERE id = :id"}]}}`: "no key index",
		userCache: `matches nothing\nok:`,
	} {
		r.WriteConfig(config)
		result := r.RunCommand("check")
		require.Zero(t, result.Code, result.Stdout)
		require.Regexp(t, expected, result.Stdout)
	}
}
