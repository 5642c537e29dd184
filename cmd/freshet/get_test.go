package main_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/fixture"
)

func TestGetAndEvict(t *testing.T) {
	t.Parallel()
	r := fixture.New(t, fixture.Options{Schema: usersTable, Config: userCache + `    store: json
    columns: all
  page: {key: "page:{id}:{n}", depends_on: [{table: users, bind: {id: id}}]}`})
	require.Equal(t, fixture.Result{Stdout: `{"id":1,"name":"Ann"}` + "\n"}, r.RunCommand("get", "user", "id=01"))
	require.Equal(t, fixture.Result{Code: 1, Stderr: "freshet: no such row\n"}, r.RunCommand("get", "user", "id=9"))
	for _, args := range [][]string{{"get", "user"}, {"get", "user", "id=x"}, {"get", "nobody"}, {"evict", "user", "di=1"}} {
		require.Equal(t, 2, r.RunCommand(args...).Code, args)
	}

	keys := []string{"user:1", "user:2", "user:locks", "page:1:a", "page:1:b", "page:2:a"}
	r.SetStaleKeys(keys[1:]...)
	require.Equal(t, keys, r.FilterCachedKeys(keys...))
	require.Equal(t, "evicted user:1\n", r.RunCommand("evict", "user", "id=1").Stdout)
	require.JSONEq(t, `{"evicted":"page:1:*"}`, r.RunCommand("evict", "page", "id=1", "--json").Stdout)
	require.Equal(t, []string{"user:2", "user:locks", "page:2:a"}, r.FilterCachedKeys(keys...))

	require.Zero(t, r.RunCommand("evict", "user").Code)
	require.Equal(t, []string{"user:locks", "page:2:a"}, r.FilterCachedKeys(keys...))
	marks, err := r.Store.State.ReadJobStates(t.Context(), "any", []string{"user"})
	require.NoError(t, err)
	require.NotEmpty(t, marks[0].Generation, "a worker is told to warm it again")
}
