//go:build all

package deployments_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

const (
	module  = "github.com/freshet-cache/freshet"
	release = "v0.1.0"
)

// newUserEnvironment returns a database, a Redis server and a shell whose working directory is
// outside the checkout.
func newUserEnvironment(t *testing.T) (*fixture.Deployment, shell) {
	r := fixture.New(t, fixture.Options{Schema: "CREATE TABLE users (id INT PRIMARY KEY, name TEXT);\nINSERT INTO users VALUES (1, 'Ann'), (2, 'Bob')"})
	return r, shell{t, t.TempDir(), []string{"MYSQL_DSN=" + r.DSN(r.Database), "REDIS_URL=" + r.RedisServer.URL()}}
}

// requireInitAndRun runs `freshet init` and `freshet run` with the given binary, and requires an eviction.
func requireInitAndRun(t *testing.T, freshet string) {
	r, sh := newUserEnvironment(t)
	require.Equal(t, "freshet "+release+"\n", sh.run(freshet, "version"))
	sh.run(freshet, "init")
	setFreeListenAddr(t, filepath.Join(sh.dir, "freshet.yaml"))
	requireEvicts(t, r, sh.start(freshet, "run"))
}

// setFreeListenAddr sets http.listen to a free port in the config file at path.
func setFreeListenAddr(t *testing.T, path string) {
	require.NoError(t, os.WriteFile(path, []byte(readFile(t, path)+"http:\n  listen: "+testenv.FreeAddr(t)), 0o600))
}

// requireEvicts requires worker to evict a key of the config that `freshet init` generates, and then
// stops it.
func requireEvicts(t *testing.T, r *fixture.Deployment, worker *testenv.Child) {
	r.RequireEvicts("UPDATE users SET name = 'Anne' WHERE id = 1", "users:1")
	require.Zero(t, worker.Stop())
}

// emptyModuleCacheEnv returns environment variables that use dir as the module cache, and the real
// module cache as the first proxy.
func emptyModuleCacheEnv(t *testing.T, dir string) []string {
	settings := strings.Fields(shell{t: t}.run("go", "env", "GOMODCACHE", "GOPROXY"))
	return []string{"GOPROXY=file://" + settings[0] + "/cache/download," + settings[1], "GOMODCACHE=" + dir}
}

const clientProgram = `package main

import (
	"context"
	"fmt"

	"github.com/freshet-cache/freshet/cache"
)

func main() {
	client, err := cache.Open(context.Background(), "freshet.yaml")
	if err != nil {
		panic(err)
	}
	defer client.Close()
	users, err := cache.Of[struct{ Name string }](client, "user")
	if err != nil {
		panic(err)
	}
	fmt.Println(users.Get(context.Background(), 2))
}
`

func TestGoModule(t *testing.T) {
	// Commit and tag the working tree in a local repository that replaces the GitHub one.
	repository, bin := t.TempDir(), t.TempDir()
	git := shell{t, "..", []string{"GIT_DIR=" + repository, "GIT_CONFIG_GLOBAL=/dev/null"}}
	git.run("git", "init", "--bare")
	git.run("git", "--work-tree=.", "add", "--all")
	git.run("git", "--work-tree=.", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--message", release)
	git.run("git", "tag", release)

	// The test release must not enter the real module cache. The build flags match those of the .deb, so
	// the dependencies are compiled only once.
	r, sh := newUserEnvironment(t)
	sh.env = append(append(sh.env, emptyModuleCacheEnv(t, t.TempDir())...),
		"GOBIN="+bin, "GONOPROXY="+module, "GOSUMDB=off", "GOFLAGS=-trimpath -modcacherw", "CGO_ENABLED=0",
		"GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+repository+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module)

	sh.run("go", "install", module+"/cmd/freshet@"+release) // fails if go.mod has a `replace` directive
	requireInitAndRun(t, filepath.Join(bin, "freshet"))

	r.WriteConfig(`caches: {user: {key: "user:{id}", table: users, store: json, columns: [name]}}`)
	sh.dir = filepath.Dir(r.ConfigPath)
	require.NoError(t, os.WriteFile(filepath.Join(sh.dir, "main.go"), []byte(clientProgram), 0o600))
	sh.run("go", "mod", "init", "example.com/shop")
	sh.run("go", "get", module+"/cache@"+release)
	require.Contains(t, sh.run("go", "run", "."), "{Bob} <nil>\n")
}
