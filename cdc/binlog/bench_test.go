package binlog

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// BenchmarkBacklog reads updates to a table of seven columns and 200 bytes a row.
func BenchmarkBacklog(b *testing.B) {
	const rows = 100_000
	for _, kind := range serverKinds {
		for _, size := range []int{1, 1000} {
			b.Run(fmt.Sprintf("%s/gtid=%t/rows=%d", kind.Flavor, kind.GTID, size), func(b *testing.B) {
				f := newFixture(b, testenv.SharedMySQL(b, kind), kind)
				f.insertRows(rows - 1)
				f.exec(fmt.Sprintf(`CREATE TABLE wide (id BIGINT PRIMARY KEY, v INT, a VARCHAR(60), b VARCHAR(200), c DECIMAL(10,2), d DATETIME, e INT);
					INSERT INTO wide SELECT id, v, REPEAT('a', 30), REPEAT('b', 140), 9.99, NOW(), 1 FROM t;
					CREATE PROCEDURE churn() BEGIN DECLARE i INT DEFAULT 0; WHILE i < %d DO
						UPDATE wide SET v = v + 1 WHERE id > i AND id <= i + %[2]d; SET i = i + %[2]d; END WHILE; END`, rows, size))
				f.startAtHead()
				f.stop()
				from := f.checkpoint
				f.exec("CALL churn()")
				b.ReportAllocs()
				for b.Loop() {
					f.launchSource(from)
					read := 0
					f.drainBatches(func(batch cdc.Batch) { read += len(batch.Changes) })
					f.stop()
					require.Equal(b, rows, read)
				}
				b.ReportMetric(float64(b.N*rows)/b.Elapsed().Seconds(), "rows/s")
			})
		}
	}
}
