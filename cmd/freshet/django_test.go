//go:build all

package main_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestDjango(t *testing.T) {
	t.Parallel()
	python := testenv.InstallPython(t, "django==6.1.4", "pymysql==1.2.4", "redis==8.2.1")
	r := newRecipeFixture(t, "Django")
	getPage := func() string {
		var stderr strings.Builder
		cmd := exec.CommandContext(t.Context(), python, "testdata/django_site.py", r.MySQL.RootDSN(r.Database), r.RedisServer.URL(), "/users/7")
		cmd.Stderr = &stderr
		page, err := cmd.Output()
		require.NoError(t, err, stderr.String())
		return string(page)
	}
	const before = "ann@example.com, in a team of 1, of 1 in all\n"
	require.Equal(t, before, getPage())
	require.Equal(t, 3, strings.Count(r.RunCommand("check").Stdout, "matches 1 key"))

	w := r.SpawnWorker("--trust-existing")
	r.WaitUntilApplied()
	r.Exec("SET sql_log_bin = 0;\nUPDATE users SET email = 'unseen@example.com';\nINSERT INTO users VALUES (8, 3, 'bob@example.com');\nSET sql_log_bin = 1")
	require.Equal(t, before, getPage(), "the page comes from the cache")

	r.Exec("UPDATE users SET email = 'anne@example.com' WHERE id = 7")
	r.WaitUntilApplied()
	require.Equal(t, "anne@example.com, in a team of 2, of 2 in all\n", getPage())
	require.Zero(t, w.Stop())
}
