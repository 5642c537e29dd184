package main_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv/kafkaenv"
)

const (
	productTables = `
CREATE TABLE products (id INT PRIMARY KEY, price INT);
CREATE TABLE sales (id INT PRIMARY KEY);
INSERT INTO products VALUES (7, 10), (8, 10)`
	productCaches = `caches:
  product: {key: "product:{id}", table: products, second_pass: 0s}
  top_sellers: {key: "hot:top", depends_on: [{table: sales}], second_pass: 0s}`
)

// TestManualKafkaRegion runs the publisher's and the region's config files in kafka.md,
// and compares the published message with the page.
func TestManualKafkaRegion(t *testing.T) {
	t.Parallel()
	kafka := kafkaenv.New(t, "shop.changes")
	publisher := fixture.New(t, fixture.Options{
		Schema: productTables, Config: productCaches,
		MySQLYAML: localizeExample(t, findSectionExample(t, "kafka.md", "Publish", "yaml"), "kafka-1:9092", kafka.Addrs[0]),
	})
	publisher.StartWorker()
	require.NoError(t, kafka.Read("shop.changes", func(*kgo.Record) bool { return false })) // waits for the publisher's first message
	east := fixture.New(t, fixture.Options{
		DSN: func(string) string { return publisher.DSN(publisher.Database) }, Config: productCaches,
		MySQLYAML: localizeExample(t, findSectionExample(t, "kafka.md", "Scale out", "yaml"), dsnLines, "", "kafka-1:9092", kafka.Addrs[0]),
	})
	east.StartWorker()

	east.SetStaleKeys("product:7", "product:8")
	publisher.Exec("UPDATE products SET price = 12 WHERE id = 7")
	east.WaitUntilApplied()
	require.Equal(t, []string{"product:8"}, east.FilterCachedKeys("product:7", "product:8"))

	var sent string
	require.NoError(t, kafka.Read("shop.changes", func(record *kgo.Record) bool {
		sent = string(record.Value)
		return record.Key == nil
	}))
	timestampPattern := regexp.MustCompile(`"ts_ms":\d+`)
	expected := localizeExample(t, findSectionExample(t, "kafka.md", "Publish", "json"), `"shop"`, `"`+publisher.Database+`"`)
	require.JSONEq(t, timestampPattern.ReplaceAllString(expected, `"ts_ms":0`), timestampPattern.ReplaceAllString(sent, `"ts_ms":0`))
}

const publishingProgram = `package main

import (
	"context"
	"log"

	"github.com/freshet-cache/freshet/publish"
)

func main() {
	ctx := context.Background()
	EXAMPLE
	if err != nil {
		log.Fatal(err)
	}
}`

func TestManualKafkaEvents(t *testing.T) {
	t.Parallel()
	kafka := kafkaenv.New(t, "shop.events")
	r := fixture.New(t, fixture.Options{
		Schema: productTables, MySQLYAML: "  binlog: false",
		Config: kafka.YAML() + "  consume: [{topics: [shop.events], format: freshet}]\n" + productCaches,
	})
	r.StartWorker()
	r.SetStaleKeys("product:7", "product:8", "hot:top")

	example := localizeExample(t, findSectionExample(t, "kafka.md", "Events from applications", "go"), "127.0.0.1:9092", kafka.Addrs[0])
	program := filepath.Join(t.TempDir(), "main.go")
	require.NoError(t, os.WriteFile(program, []byte(strings.Replace(publishingProgram, "EXAMPLE", example, 1)), 0o600))
	output, err := exec.CommandContext(t.Context(), "go", "run", program).CombinedOutput()
	require.NoError(t, err, "%s", output)
	r.WaitUntilApplied()
	require.Equal(t, []string{"product:8"}, r.FilterCachedKeys("product:7", "product:8", "hot:top"))
}
