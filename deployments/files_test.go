//go:build all

package deployments_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/internal/testing/testenv/kafkaenv"
)

func TestAlertsAndDashboardParse(t *testing.T) {
	sh, promtool := shell{t: t}, testenv.InstallDebianTool(t, "prometheus", "promtool")
	sh.run(promtool, "check", "rules", "prometheus/alerts.yaml")
	sh.run(promtool, "test", "rules", "prometheus/alerts_test.yaml")

	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal([]byte(readFile(t, "grafana/dashboard.json")), &dashboard))
	require.NotEmpty(t, dashboard.Panels)
	rules, variables := "groups:\n- name: panels\n  rules:\n", strings.NewReplacer("$__rate_interval", "1m", "$__range", "1h")
	for i, panel := range dashboard.Panels {
		for j, target := range panel.Targets {
			rules += fmt.Sprintf("  - {record: panel_%d_%d, expr: %q}\n", i, j, variables.Replace(target.Expr))
		}
	}
	sh.run(promtool, "check", "rules", tempFile(t, "panels.yaml", rules))
}

// TestNamedMetricsExist runs a worker with the Compose file's schema, account and config. With
// `warm` added, that config enables every metric that the alerts and the dashboard use.
func TestNamedMetricsExist(t *testing.T) {
	mysql, kafka := testenv.SharedMySQL(t, testenv.MySQLOptions{}), kafkaenv.NewFake(t)
	redis := testenv.NewRedis(t, testenv.RedisOptions{Durable: true})
	fixture.New(t, fixture.Options{Schema: readFile(t, "../tools/demo/shop.sql") + readFile(t, "compose/account.sql")})
	require.NoError(t, kafka.CreateTopic("shop-changes", 1))
	require.NoError(t, kafka.CreateTopic("shop-evictions", 1))

	addr, composed := testenv.FreeAddr(t), shell{t: t}.run("sh", "compose/configure.sh", "../tools/demo/freshet.yaml")
	path := tempFile(t, "freshet.yaml", strings.Replace(composed, "on_change: refresh\n", "on_change: refresh\n    warm: all\n", 1))
	newShell := func(dsn string) shell {
		return shell{t, filepath.Dir(path), []string{
			"MYSQL_DSN=" + dsn, "REDIS_URL=" + redis.URL(), "KAFKA_BROKERS=" + strings.Join(kafka.Addrs, ","), "FRESHET_LISTEN=" + addr, "FRESHET_TOKEN=demo",
		}}
	}
	newShell(mysql.RootDSN("shop")).run(testenv.FreshetBinary(t), "migrate")
	sh := newShell("freshet:demo@tcp(" + mysql.Addr + ")/shop")
	sh.run(testenv.FreshetBinary(t), "check")
	sh.start(testenv.FreshetBinary(t), "run")
	sh.run(testenv.FreshetBinary(t), "wait")
	sh.run(testenv.FreshetBinary(t), "publish", "product", "id=1")
	require.Contains(t, sh.run("curl", "--disable", "--noproxy", "*", "-H", "Authorization: Bearer demo", addr+"/v1/caches/product?id=1"), "Kettle")

	metricNames := regexp.MustCompile(`freshet_\w+`).FindAllString(readFile(t, "prometheus/alerts.yaml")+readFile(t, "grafana/dashboard.json"), -1)
	require.NotEmpty(t, metricNames)
	for _, name := range metricNames {
		sample := regexp.MustCompile(`(?m)^` + name + `[{ ]`)
		testenv.WaitUntil(t, "the metric "+name, func() bool { return sample.MatchString(fetch("http://" + addr + "/metrics")) })
	}
}

func TestSystemdUnit(t *testing.T) {
	sh, analyze := shell{t: t}, installed(t, "systemd", "systemd-analyze")
	// `systemd-analyze verify` requires the program to exist, and only prints a warning for an unknown
	// setting.
	unit := tempFile(t, "freshet.service", strings.Replace(readFile(t, "systemd/freshet.service"), "/usr/bin/freshet", "/bin/true", 1))
	require.NoError(t, os.Chmod(unit, 0o644))
	require.NotContains(t, sh.run(analyze, "verify", unit), "freshet.service")
	sh.run(analyze, "security", "--offline=true", "--threshold=15", unit) // maximum exposure of 1.5 out of 10
}
