//go:build all && root

package deployments_test

import (
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// TestOnDebian runs the manual's deployment commands in a new Debian container.
func TestOnDebian(t *testing.T) {
	sh := shell{t: t, dir: copyCheckout(t, t.TempDir()+"/checkout")}
	sh.run("make", "deb", "VERSION="+release)
	sh.run("make", "deb", "VERSION=v0.2.0", "DIST=dist/next")
	withMachine(t, sh.dir, func(m machine) {
		t.Run("systemd", m.testSystemd)
		t.Run("Docker and Compose", m.testCompose)
	})
}

const (
	// startServersScript starts the MySQL and Redis servers that the manual assumes the reader has.
	startServersScript = `cat >~/shop.sql <<END
CREATE DATABASE shop;
CREATE TABLE shop.users (id INT PRIMARY KEY);
CREATE USER user IDENTIFIED BY 'password', freshet IDENTIFIED BY 'password';
GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO user, freshet;
END
docker run --detach --name redis --network host redis:8
docker run --detach --name mysql --network host --volume ~/shop.sql:/docker-entrypoint-initdb.d/shop.sql mysql:8.4`

	setEditorScript = `export SUDO_EDITOR='sed -i s/^#MYSQL_DSN/MYSQL_DSN/'` + "\n"

	// A worker's first start sweeps twice. A sweep can make the next two scripts fail temporarily, but
	// cannot make them pass.
	evictUserScript = `wait() { sudo sh -ac '. /etc/freshet/freshet.env; freshet wait --config /etc/freshet/freshet.yaml' >/dev/null; }
wait
docker exec redis redis-cli mset users:1 old users:2 old >/dev/null
docker exec mysql mysql --execute 'REPLACE shop.users VALUES (1); DELETE FROM shop.users'
wait
test "$(docker exec redis redis-cli keys 'users:*')" = users:2`
	refreshStockScript = `run() { docker compose -f deployments/compose/compose.yaml exec --no-TTY "$@"; }
for stock in 1 4242; do
	run freshet freshet get stock id=1
	run mysql mysql --execute "UPDATE shop.products SET stock = $stock WHERE id = 1"
	run freshet freshet wait
done
run redis redis-cli get stock:1 | grep 4242`
)

func (m machine) testSystemd(t *testing.T) {
	m.runAs(t, "ann", startServersScript)
	defer m.runAs(t, "ann", "docker rm --force redis mysql")
	m.retryUntilSuccess(t, "docker exec mysql mysqladmin ping --host=127.0.0.1")
	runWithPID := func(script string) string {
		return m.runAs(t, "ann", "pid=$(systemctl show --property=MainPID --value freshet); "+script)
	}

	require.Contains(t, m.runAs(t, "ann", setEditorScript+strings.ReplaceAll(example(t, "systemd"), "amd64", runtime.GOARCH)), "ok:")
	require.Equal(t, "600 root\n", m.runAs(t, "ann", "stat --format='%a %U' /etc/freshet/freshet.env"))
	require.Regexp(t, `(?s)Uid:\s+[1-9].*CapBnd:\s+0+\n.*Seccomp:\s+2`, runWithPID("cat /proc/$pid/status"))
	m.retryUntilSuccess(t, evictUserScript)

	m.runAs(t, "ann", "sudo apt-get install ./dist/next/freshet_*.deb")
	require.Equal(t, "freshet v0.2.0\n", runWithPID("sudo /proc/$pid/exe version"))
	m.runAs(t, "ann", "sudo apt-get remove --yes freshet")
	require.Equal(t, "0\n", runWithPID("echo $pid"))
}

func (m machine) testCompose(t *testing.T) {
	require.Contains(t, m.runAs(t, "ann", example(t, "Docker and Compose")), `{"name":"Kettle"`)
	require.Equal(t, "65532:65532\n", m.runAs(t, "ann", "docker inspect --format '{{.Config.User}}' freshet:dev"))
	m.retryUntilSuccess(t, refreshStockScript)
}
