package cache_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// openWriteThrough returns a client that may write, and a write-through of one statement.
func (d deployment) openWriteThrough() (*cache.Cache[Product], func(sql string, id any, fail error) error) {
	client, err := cache.New(d.t.Context(), cache.Options{File: d.ConfigPath, DB: d.DB.DB})
	require.NoError(d.t, err)
	d.t.Cleanup(client.Close)
	products, own := requireCache[Product](d.t, client, "product"), requireCache[string](d.t, client, "own")
	return products, func(sql string, id any, fail error) error {
		return client.WriteThrough(d.t.Context(), func(tx *cache.Tx) error {
			products.Touch(tx, id)
			own.Touch(tx, id)
			_, err := tx.ExecContext(d.t.Context(), sql)
			return errors.Join(err, fail)
		})
	}
}

func TestWriteThroughNeedsNoWorker(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, fixture.Options{Config: buildConfig("local: true")})
	products, write := d.openWriteThrough()
	waitForLocalHit(t, products, 1)
	d.SetStaleKeys("own:1")
	require.NoError(t, write("UPDATE products SET name = 'urn' WHERE id = 1", 1, nil))
	assert.Equal(t, []string{"product:1"}, d.FilterCachedKeys("product:1", "own:1"))
	assert.Equal(t, "urn", getName(t, products, 1))
	assert.EqualValues(t, 1, products.Stats().Misses)

	require.NoError(t, write("DELETE FROM products WHERE id = 1", 1, nil))
	_, err := products.Get(t.Context(), 1)
	require.ErrorIs(t, err, cache.ErrNotFound)
	require.NoError(t, write("INSERT INTO products (id, name) VALUES (1, 'jug')", 1, nil))
	assert.Equal(t, "jug", getName(t, products, 1))

	const rename = "UPDATE products SET name = 'mat' WHERE id = 3"
	inMySQL := func() (name string) {
		require.NoError(t, d.DB.Get(&name, "SELECT name FROM products WHERE id = 3"))
		return name
	}
	require.ErrorIs(t, write(rename, 3, assert.AnError), assert.AnError)
	require.ErrorAs(t, write(rename, "three", nil), new(*cache.ParamError))
	assert.Equal(t, "rug", getName(t, products, 3))
	assert.Equal(t, "rug", inMySQL())

	require.NoError(t, d.Redis.ConfigSet(t.Context(), "maxmemory", "1").Err())
	require.NoError(t, write(rename, 3, nil))
	assert.Equal(t, "mat", getName(t, products, 3), "what cannot be reloaded is evicted")
	d.RedisServer.Stop()
	require.ErrorIs(t, write("UPDATE products SET name = 'rag' WHERE id = 3", 3, nil), cache.ErrNotReloaded)
	assert.Equal(t, "rag", inMySQL())
}

func TestBloomFilterPreventsLoadsOfUnknownKeys(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, fixture.Options{Config: buildConfig("bloom: true, missing_ttl: 0s")})
	products, write := d.openWriteThrough()
	unknown := 1000
	denied := func() bool {
		before := products.Stats()
		unknown++
		_, err := products.Get(t.Context(), unknown)
		require.ErrorIs(t, err, cache.ErrNotFound)
		after := products.Stats()
		require.Equal(t, before.Loads+before.BloomDenials+1, after.Loads+after.BloomDenials)
		return after.BloomDenials > before.BloomDenials
	}
	assert.False(t, denied(), "there is no filter yet")
	worker := d.StartWorker()
	testenv.WaitUntil(t, "a denial", denied)
	assert.Equal(t, "kettle", getName(t, products, 1))
	d.Exec("INSERT INTO products (id, name) VALUES (7, 'vase')")
	require.NoError(t, products.Sync(t.Context()))
	assert.Equal(t, "vase", getName(t, products, 7))

	worker.Stop()
	require.NoError(t, write("INSERT INTO products (id, name) VALUES (8, 'bowl')", 8, nil))
	require.NoError(t, d.Redis.Del(t.Context(), "product:8").Err())
	assert.Equal(t, "bowl", getName(t, products, 8), "a write-through feeds the filter")
	d.Exec("INSERT INTO products (id, name) VALUES (9, 'cup')")
	testenv.WaitUntil(t, "a filter that is behind to be ignored", func() bool {
		_, err := products.Get(t.Context(), 9)
		return err == nil
	})
	assert.True(t, products.Stats().Trusted, "long before max_staleness")
}
