//go:build all

package main_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/internal/testing/testenv/kafkaenv"
)

// TestManualGoCommands runs each `go test` command in the manual with -list, which
// checks its package and flags without running a test.
func TestManualGoCommands(t *testing.T) {
	t.Parallel()
	for _, page := range []string{"guarantees.md", "development.md"} {
		for _, line := range findInPage(t, page, `(?m)^go test .*`) {
			cmd := exec.CommandContext(t.Context(), "sh", "-c", line[0]+" -list .")
			cmd.Dir = "../.."
			output, err := cmd.CombinedOutput()
			require.NoError(t, err, "%s", output)
			require.Contains(t, string(output), "Test")
		}
	}
}

// TestManualTLS runs the TLS example in configuration.md, where MySQL uses a private
// certificate authority and Sentinel uses the system's.
func TestManualTLS(t *testing.T) {
	authority := testenv.SharedCertificates(t).CA
	t.Setenv("SSL_CERT_FILE", authority)
	t.Setenv("REDIS_PASSWORD", "secret")
	sentinel := testenv.NewSentinel(t, testenv.SentinelOptions{TLS: true, Args: []string{"--requirepass", "secret"}})
	kafka := kafkaenv.New(t, "db1.shop.users")
	r := fixture.New(t, fixture.Options{
		Schema: usersTable, MySQL: testenv.NewMySQL(t, testenv.MySQLOptions{TLS: true}), Redis: sentinel.Client(),
		MySQLYAML: localizeExample(t, findSectionExample(t, "configuration.md", "TLS", "yaml"), dsnLines, "", "/etc/freshet/mysql-ca.pem", authority,
			"10.0.0.1:26379, 10.0.0.2:26379, 10.0.0.3:26379", strings.Join(sentinel.Addrs(), ", "), "10.0.0.4:9092", kafka.Addrs[0]),
	})
	w := r.SpawnWorker("--trust-existing")
	r.RequireEvicts("DELETE FROM users WHERE id = 1", "user:1")
	require.Zero(t, w.Stop())
}

func TestManualKafkaLogin(t *testing.T) {
	t.Parallel()
	login := &kafkaenv.Login{Addr: testenv.FreeAddr(t), User: "freshet", Password: "secret", Certificates: testenv.SharedCertificates(t)}
	kafka := kafkaenv.NewBroker(t, kafkaenv.BrokerOptions{Login: login}, "db1", "db1.shop.products", "db1.shop.brands", "freshet.dead")
	r := fixture.New(t, fixture.Options{Schema: productTables, Config: productCaches, MySQLYAML: localizeExample(t, findSectionExample(t, "kafka.md", "Consume", "yaml"),
		dsnLines, "", "kafka-1:9093, kafka-2:9093", login.Addr, "kafka.internal", "localhost, ca: "+login.Certificates.CA, "${KAFKA_PASSWORD}", login.Password)})
	r.StartWorker()

	r.SetStaleKeys("product:7", "product:8")
	require.NoError(t, kafka.Send("db1.shop.products", 0, `{"before":{"id":7,"price":10},"after":null,"source":{"db":"`+r.Database+`","table":"products"},"op":"d"}`))
	r.WaitUntilApplied()
	require.Equal(t, []string{"product:8"}, r.FilterCachedKeys("product:7", "product:8"))
}
