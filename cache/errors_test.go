package cache_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
)

func TestErrorsMatchPublicTypesAndSentinels(t *testing.T) {
	t.Parallel()
	ctx, d := t.Context(), newDeployment(t, fixture.Options{Config: buildConfig("") + `
  counted: {key: "counted:{id}", table: products, store: hash, columns: all, write_back: {increment: [price], durability: memory}}`})
	client := d.openClient()
	counted, invalidKey := requireCache[Product](t, client, "counted"), cache.Key{"x"}
	increment := cache.Values{"price": 1}
	_, getErr := counted.Get(ctx, "x")
	_, getManyErr := counted.GetMany(ctx, []cache.Key{invalidKey})
	_, fieldsErr := counted.Fields(ctx, []string{"name"}, "x")
	for method, err := range map[string]error{
		"Get": getErr, "GetMany": getManyErr, "Fields": fieldsErr,
		"Evict":     counted.Evict(ctx, "x"),
		"EvictAll":  counted.EvictAll(ctx, cache.Params{"id": "x"}),
		"Increment": counted.Increment(ctx, "price", 1, "x"),
		"Write":     counted.Write(ctx, cache.Write{Key: invalidKey, Increment: increment}),
		"WriteMany": counted.WriteMany(ctx, []cache.Write{{Key: invalidKey, Increment: increment}}),
	} {
		var paramErr *cache.ParamError
		require.ErrorAs(t, err, &paramErr, method)
		assert.Equal(t, "id", paramErr.Name, method)
	}
	err := counted.WriteMany(ctx, []cache.Write{{Key: cache.Key{1}, Set: cache.Values{"name": "urn"}}})
	require.ErrorAs(t, err, new(*cache.ValueError))
	assert.ErrorContains(t, err, `write 0: column "name"`)

	assert.ErrorIs(t, counted.Set(ctx, nil, 1), cache.ErrEmptyWrite)
	assert.ErrorIs(t, requireCache[Product](t, client, "product").Increment(ctx, "price", 1, 1), cache.ErrNotWritable)
	_, err = cache.Of[Product](client, "unknown")
	assert.ErrorIs(t, err, cache.ErrUnknownCache)
	_, err = requireCache[string](t, client, "own").Get(ctx, 1)
	assert.ErrorIs(t, err, cache.ErrNotStored)
	client.Close()
	_, err = counted.Get(ctx, 1)
	assert.ErrorIs(t, err, cache.ErrClosed)
}
