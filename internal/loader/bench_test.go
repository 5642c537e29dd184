package loader

import (
	"encoding/json"
	"errors"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/catalogtest"
)

// BenchmarkLoad reads 1,000 rows of seven columns at a time, beside a plain
// SELECT and json.Marshal.
func BenchmarkLoad(b *testing.B) {
	f := catalogtest.New(b, "")
	f.Exec(`CREATE TABLE t (id BIGINT PRIMARY KEY, name VARCHAR(60), price DECIMAL(10,2), stock INT, brand INT, about TEXT, updated DATETIME);
		INSERT INTO t SELECT n, CONCAT('Product ', n), n / 3, n, n % 900, REPEAT('lorem ipsum ', 11), NOW() FROM ` + catalogtest.Numbers)
	c := f.OpenCache(`key: "k:{id}"`, "table: t", "store: json", "columns: all")
	for name, step := range map[string]int{"dense": 1, "sparse": 9} {
		var ids []string
		for i := range 1000 {
			ids = append(ids, strconv.Itoa(i*step))
		}
		refs := f.BuildRefs(c, ids...)
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, err := New(c).Load(b.Context(), refs)
				require.NoError(b, err)
			}
		})
	}
	b.Run("marshal", func(b *testing.B) {
		var p struct {
			ID, Stock, Brand            int64
			Name, Price, About, Updated string
		}
		for b.Loop() {
			rows, err := c.Database().Handle.Query("SELECT * FROM t WHERE id < 1000")
			require.NoError(b, err)
			for err == nil && rows.Next() {
				if err = rows.Scan(&p.ID, &p.Name, &p.Price, &p.Stock, &p.Brand, &p.About, &p.Updated); err == nil {
					_, err = json.Marshal(&p)
				}
			}
			require.NoError(b, errors.Join(err, rows.Err(), rows.Close()))
		}
	})
}
