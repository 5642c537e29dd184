package writeback_test

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// requireConsistentReads returns a row's JSON. It must be identical when the cached row is edited in place, when a
// fill applies the unflushed writes to MySQL's row, and after the flush.
func (s *deployment) requireConsistentReads(key ...any) string {
	raw := openCache[string](s)
	read := func() string {
		text, err := raw.Get(s.ctx, key...)
		require.NoError(s.t, err)
		require.NoError(s.t, raw.Evict(s.ctx, key...))
		return text
	}
	inPlace := read()
	assert.Equal(s.t, inPlace, read(), "after a fill that applied the unflushed writes")
	s.flush()
	var rejections []string
	require.NoError(s.t, s.DB.Select(&rejections, "SELECT error FROM freshet_dead_letters"))
	require.Empty(s.t, rejections)
	assert.Equal(s.t, inPlace, read(), "flushed")
	return inPlace
}

func TestValuesAreFormattedLikeMySQL(t *testing.T) {
	instant := time.Date(2024, 3, 1, 10, 30, 0, 123456789, time.FixedZone("", 3600))
	cases := []struct {
		sqlType string
		value   any
	}{
		{"BIGINT UNSIGNED", uint64(math.MaxUint64)}, {"BIGINT", "-9223372036854775808"}, {"INT(5) ZEROFILL", "007"}, {"BOOL", true},
		{"DECIMAL(65,30)", "12345678901234567890123456789012345.000000000000000000000000000001"}, {"DECIMAL(6,2)", 1.5},
		{"FLOAT", 1.23456789}, {"DOUBLE", 1e300}, {"DOUBLE(8,2)", 1.239}, {"BIT(9)", 257}, {"YEAR", 2024},
		{"CHAR(9)", "pad  "}, {"VARCHAR(40) CHARSET utf8mb4", "'\"\\ \x00\n? 😀 %"}, {"VARCHAR(9)", ""}, {"VARCHAR(9)", "null"}, {"TEXT CHARSET latin1", "é"}, {"VARCHAR(9) DEFAULT 'x'", nil},
		{"ENUM('2','1','Big')", "big"}, {"ENUM('2','1')", "1"}, {"SET('a','b')", "b,a"}, {"BINARY(4)", []byte{0, 255}}, {"BLOB", []byte(strings.Repeat("\xfe", 99))},
		{"DATE", "2024-02-29"}, {"TIME(2)", "-1:02:03.5"}, {"DATETIME(3)", instant}, {"TIMESTAMP NULL", "2024-03-01T10:30:00+01:00"},
		{"JSON", json.RawMessage(`{"a": [1, "<é>"]}`)}, {"JSON", "text"},
	}
	runOnEachMySQL(t, func(t *testing.T, server *testenv.MySQL) {
		var columns, names []string
		values := cache.Values{}
		for i, c := range cases {
			name := fmt.Sprint("c", i)
			columns, names, values[name] = append(columns, name+" "+c.sqlType), append(names, name), c.value
		}
		s := newDeployment(t, fixture.Options{MySQL: server, Schema: `
CREATE TABLE t (a BIGINT UNSIGNED, b VARBINARY(4), c DATE, d DECIMAL(30,2), e ENUM('x','y'), ` + strings.Join(columns, ", ") + `, PRIMARY KEY (a, b, c, d, e));
INSERT INTO t (a, b, c, d, e) VALUES (18446744073709551615, x'00ff', '2024-01-02', 1234567890123456789012.25, 'y'),
  (18446744073709551615, x'00ff', '2024-01-02', 1234567890123456789012.26, 'y');
`, Config: `
caches:
  t: {key: "t:{a}:{b}:{c}:{d}:{e}", table: t, store: hash, columns: all, write_back: {set: [` + strings.Join(names, ", ") + `]}}
`})
		key := cache.Key{uint64(math.MaxUint64), []byte{0, 255}, "2024-01-02", "1234567890123456789012.25", "y"}
		require.NoError(t, s.articles.Write(s.ctx, cache.Write{Key: key, Set: values}))
		assert.Contains(t, s.requireConsistentReads(key...), `"c0":18446744073709551615,"c1":-9223372036854775808,"c2":7,`)
		assert.EqualValues(t, 1, s.queryInt("SELECT COUNT(c0) FROM t"))
	})
}

func TestSumsAreExactUpToTheLimit(t *testing.T) {
	counters := []struct {
		name, low, high string
		scale           int32
	}{
		{"i", "-9223372036854775808", "9223372036854775807", 0},
		{"u", "0", "18446744073709551615", 0},
		{"tiny", "-128", "127", 0},
		{"part", "-0.999", "0.999", 3},
		{"d", "-" + strings.Repeat("9", 34) + "." + strings.Repeat("9", 30), strings.Repeat("9", 34) + "." + strings.Repeat("9", 30), 30},
	}
	runOnEachMySQL(t, func(t *testing.T, server *testenv.MySQL) {
		s := newDeployment(t, fixture.Options{MySQL: server, Schema: `
CREATE TABLE t (id INT PRIMARY KEY, i BIGINT, u BIGINT UNSIGNED, tiny TINYINT, part DECIMAL(3,3), d DECIMAL(64,30));
INSERT INTO t (id) VALUES (1);
`, Config: `
caches:
  t: {key: "t:{id}", table: t, store: hash, columns: all, write_back: {increment: [i, u, tiny, part, d], durability: memory}}
`})
		require.NoError(t, s.Redis.ConfigSet(s.ctx, "appendonly", "no").Err())
		random := rand.New(rand.NewPCG(1, 2))
		for _, c := range counters {
			low, high, sum := decimal.RequireFromString(c.low), decimal.RequireFromString(c.high), decimal.Zero
			step := func(by decimal.Decimal) {
				err := s.articles.Write(s.ctx, cache.Write{Key: cache.Key{1}, Increment: cache.Values{c.name: by.String()}})
				if next := sum.Add(by); next.LessThan(low) || next.GreaterThan(high) {
					require.ErrorContains(t, err, "would overflow", "%s + %s", sum, by)
					return
				}
				require.NoError(t, err, "%s + %s", sum, by)
				sum = sum.Add(by)
				fields, err := s.articles.Fields(s.ctx, []string{c.name}, 1)
				require.NoError(t, err)
				require.Equal(t, sum.StringFixed(c.scale), fields[c.name])
			}
			least := decimal.New(1, -c.scale)
			for _, edge := range []decimal.Decimal{high, low} {
				step(edge.Sub(sum))
				step(least)
				step(least.Neg())
				step(least.Neg())
				s.requireConsistentReads(1)
			}
			step(sum.Neg())
			for range 60 {
				size := decimal.NewFromFloat(2*random.Float64() - 1).Shift(-random.Int32N(int32(len(c.high))))
				step(high.Mul(size).Truncate(c.scale))
			}
		}
		s.requireConsistentReads(1)
	})
}
