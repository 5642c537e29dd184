package publish_test

import (
	"context"
	"database/sql"
	"log"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/freshet-cache/freshet/internal/testing/testenv/kafkaenv"
	"github.com/freshet-cache/freshet/publish"
)

func Example() {
	ctx := context.Background()
	publisher, err := publish.New(publish.Options{Brokers: []string{"127.0.0.1:9092"}, Topic: "shop.events"})
	if err != nil {
		log.Fatal(err)
	}
	defer publisher.Close()

	// After the commit:
	row := publish.Values{"id": 7}
	err = publisher.Publish(ctx, publish.Update("products", row, row), publish.Evict("top_sellers", nil))
	if err != nil {
		log.Print(err)
	}
}

func newPublisher(t *testing.T, topic string) (*publish.Publisher, *kafkaenv.Fake) {
	kafka := kafkaenv.NewFake(t, kfake.SeedTopics(1, "events"))
	publisher, err := publish.New(publish.Options{Brokers: kafka.Addrs, Topic: topic})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, publisher.Close()) })
	return publisher, kafka
}

func TestValuesAreFormattedAsKeyText(t *testing.T) {
	publisher, kafka := newPublisher(t, "events")
	noon := time.Date(2024, 3, 1, 12, 0, 0, 5e8, time.FixedZone("", 3600))
	require.NoError(t, publisher.Publish(t.Context(),
		publish.Insert("shop.items", publish.Values{"id": uint64(math.MaxUint64), "code": []byte{0, 255}, "at": noon, "on": noon.Truncate(24 * time.Hour)}),
		publish.Update("items", publish.Values{"owner": sql.NullString{}}, publish.Values{"owner": new("ann")}),
		publish.Delete("items", publish.Values{"id": int8(-1)}),
		publish.Evict("item", nil),
	))
	var values []string
	require.NoError(t, kafka.Read("events", func(record *kgo.Record) bool {
		values = append(values, string(record.Value))
		return len(values) < 4
	}))
	assert.Equal(t, []string{
		`{"version":1,"schema":"shop","table":"items","op":"insert","after":{"at":"2024-03-01 11:00:00.5","code":"00ff","id":18446744073709551615,"on":"2024-03-01"}}`,
		`{"version":1,"table":"items","op":"update","before":{"owner":null},"after":{"owner":"ann"}}`,
		`{"version":1,"table":"items","op":"delete","before":{"id":-1}}`,
		`{"version":1,"cache":"item"}`,
	}, values)
}

func TestOneInvalidEventRejectsTheBatch(t *testing.T) {
	publisher, kafka := newPublisher(t, "events")
	for expected, event := range map[string]publish.Event{
		"either a cache or a table": {},
		"must be insert":            {Table: "items", Op: "upsert"},
		"id: unsupported type":      publish.Evict("item", publish.Values{"id": []int{1}}),
		"must be UTF-8":             publish.Evict("item", publish.Values{"id": "\xff"}),
	} {
		assert.ErrorContains(t, publisher.Publish(t.Context(), publish.Evict("item", nil), event), expected)
	}
	assert.Zero(t, kafka.Server.PartitionInfo("events", 0).HighWatermark)
}

func TestMissingTopicIsAnError(t *testing.T) {
	publisher, _ := newPublisher(t, "typo")
	assert.ErrorContains(t, publisher.Publish(t.Context(), publish.Evict("item", nil)), "create topic typo")
}
