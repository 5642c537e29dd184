package catalog_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/keys"
	"github.com/freshet-cache/freshet/internal/testing/catalogtest"
)

func TestLookup(t *testing.T) {
	catalogtest.ForEachServer(t, func(t *testing.T, f *catalogtest.Fixture) {
		f.Exec(`CREATE TABLE brands (id INT PRIMARY KEY); CREATE TABLE products (id INT PRIMARY KEY, brand INT, KEY (brand));
			INSERT INTO products SELECT n, n DIV 2 FROM ` + catalogtest.Numbers + ` WHERE n < 1000`)
		c := f.OpenCache(`key: "k:{lang}:{id}"`, `depends_on: [{table: brands, lookup: "SELECT id FROM products WHERE brand = :id ORDER BY id -- why"}]`)
		lookup := c.Deps[0].Lookup
		assert.Equal(t, []string{"id"}, lookup.Columns)
		assert.Equal(t, "k:en:7", f.BuildRefs(c, "en|007")[0].Key, "the lookup's column types the placeholder")

		var rows, expected [][]string
		for brand := range 2*catalog.LookupsPerStatement + 1 {
			rows = append(rows, []string{strconv.Itoa(brand)}, []string{"0"})
			expected = append(expected, []string{"", strconv.Itoa(2 * brand)}, []string{"", strconv.Itoa(2*brand + 1)})
		}
		found, err := lookup.Run(t.Context(), nil, rows, len(expected))
		require.NoError(t, err)
		assert.Equal(t, keys.Mask(0b10), found.Bound)
		assert.ElementsMatch(t, expected, found.Values)

		_, err = lookup.Run(t.Context(), nil, rows, len(expected)-1)
		require.ErrorIs(t, err, catalog.ErrFanOut)
	})
}

func TestLookupAddsCapturesAndCollationVariants(t *testing.T) {
	catalogtest.ForEachServer(t, func(t *testing.T, f *catalogtest.Fixture) {
		f.Exec(`CREATE TABLE teams_a (id INT); CREATE TABLE users_a (team INT, org CHAR(1), name VARCHAR(9) COLLATE utf8mb4_general_ci);
			INSERT INTO users_a VALUES (1, 'a', 'José'), (1, 'a', 'JOSE'), (1, 'a', NULL), (1, 'b', 'other'), (2, 'a', 'a٣')`)
		c := f.OpenCache(`key: "k:{org}:{name}"`,
			`depends_on: [{table: "teams_{org}", lookup: "SELECT name FROM users_{org} WHERE team = :id AND org = :org"}]`)
		assert.False(t, c.IsStorable(f.BuildRefs(c, "a|José")[0]))

		found, err := c.Deps[0].Lookup.Run(t.Context(), []string{"a"}, [][]string{{"1"}}, 10)
		require.NoError(t, err)
		assert.Equal(t, keys.Mask(0b11), found.Bound)
		assert.ElementsMatch(t, [][]string{{"a", "José"}, {"a", "jose"}, {"a", "JOSE"}}, found.Values)

		_, err = c.Deps[0].Lookup.Run(t.Context(), []string{"a"}, [][]string{{"2"}}, 10)
		require.ErrorIs(t, err, catalog.ErrFanOut, "its collation variants are unknown")
	})
}
