package writeback_test

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/fill"
	"github.com/freshet-cache/freshet/internal/loader"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// fillWithHooks fills article 1, calling before and after around its MySQL read. It returns the cached views
// field, if any.
func (s *deployment) fillWithHooks(before, after func()) string {
	s.addViews(1, 1) // so that the client needs no fill of its own
	s.flush()
	require.NoError(s.t, s.articles.Evict(s.ctx, 1))
	opts := s.newFlusherOptions()
	bound, filler := opts.Catalog.Cache("article"), fill.New(s.Store.Pool.Executor, opts.Config)
	ref, _ := bound.BuildRefFromValues([]string{"1"})
	lease := cachestore.NewLease(time.Minute)
	_, err := s.Store.Keys.Acquire(s.ctx, &lease, cachestore.Force, []string{ref.Key})
	require.NoError(s.t, err)
	_, _, err = filler.Complete(s.ctx, bound, lease, []catalog.Ref{ref}, func(ctx context.Context, refs []catalog.Ref) ([]loader.Value, error) {
		before()
		defer after()
		return loader.New(bound).Load(ctx, refs)
	})
	require.NoError(s.t, err)
	return s.Redis.HGet(s.ctx, ref.Key, "views").Val()
}

func TestWritesDuringAFill(t *testing.T) {
	t.Run("are stored with it", func(t *testing.T) {
		s := newDeployment(t, fixture.Options{})
		assert.Equal(t, "141", s.fillWithHooks(func() { s.addViews(1, 100) }, func() {
			for range 40 { // more than one part of the index holds
				s.addViews(1, 1)
			}
		}))
	})
	t.Run("are not added to a row that has them", func(t *testing.T) {
		s := newDeployment(t, fixture.Options{})
		assert.Empty(t, s.fillWithHooks(func() { s.addViews(1, 10); s.flush() }, func() {}))
		assert.EqualValues(t, 11, s.getArticle(1).Views)
	})
	t.Run("are not missed once the index has dropped them", func(t *testing.T) {
		s := newDeployment(t, fixture.Options{})
		assert.Empty(t, s.fillWithHooks(func() {}, func() {
			s.addViews(1, 10)
			flusher := s.newFlusher()
			testenv.WaitUntil(t, "the indexes to go", func() bool {
				_, err := flusher.Drain(s.ctx)
				return err == nil && len(s.Redis.Keys(s.ctx, "freshet:w:*index").Val()) == 0
			})
		}))
		assert.EqualValues(t, 11, s.getArticle(1).Views)
	})
	t.Run("to other rows do not stop it", func(t *testing.T) {
		s := newDeployment(t, fixture.Options{})
		assert.Equal(t, "1", s.fillWithHooks(func() {}, func() { s.addViews(2, 10); s.flush() }))
	})
}

func TestEveryReadShowsTheWriteBeforeIt(t *testing.T) {
	s := newDeployment(t, fixture.Options{})
	worker, reader := s.StartWorker(), openCache[article](s)
	var callers sync.WaitGroup
	var acked atomic.Int64
	for range 4 {
		callers.Go(func() {
			for worker.Status().WriteBack[0].Statements < 15 && !t.Failed() {
				assert.NoError(t, s.articles.Increment(s.ctx, "views", 1, 1))
				least := acked.Add(1)
				if least%3 == 0 {
					assert.NoError(t, s.articles.Evict(s.ctx, 1))
				}
				got, err := reader.Get(s.ctx, 1)
				assert.NoError(t, err)
				assert.GreaterOrEqual(t, got.Views, least)
				assert.LessOrEqual(t, got.Views, acked.Load()+3)
			}
		})
	}
	callers.Wait()
	worker.Stop()
	assert.Equal(t, acked.Load(), s.selectArticle(1).Views)
}

func TestCollationVariantsOfAKey(t *testing.T) {
	runOnEachMySQL(t, func(t *testing.T, server *testenv.MySQL) {
		s := newDeployment(t, fixture.Options{MySQL: server, Schema: `
CREATE TABLE tags (name VARCHAR(20) CHARSET latin1 PRIMARY KEY, views INT NOT NULL);
INSERT INTO tags VALUES ('Café', 0);
`, Config: `
caches:
  tag: {key: "tag:{name}", table: tags, store: hash, columns: all, write_back: {increment: [views]}}
`})
		variants := []string{"café", "Café", "CAFÉ"}
		for i, variant := range variants {
			require.NoError(t, s.articles.Write(s.ctx, cache.Write{Key: cache.Key{variant}, Increment: cache.Values{"views": 1}}))
			for _, other := range variants {
				fields, err := s.articles.Fields(s.ctx, []string{"views"}, other)
				require.NoError(t, err)
				assert.Equal(t, strconv.Itoa(i+1), fields["views"], other)
			}
		}
		// Now two keys have writes for one row, which one statement would update once.
		s.Exec("UPDATE tags SET name = 'café'")
		require.NoError(t, s.Redis.Del(s.ctx, "tag:Café", "freshet:l{tag:café}").Err())
		require.NoError(t, s.articles.Increment(s.ctx, "views", 10, "café"))
		assert.Zero(t, s.flush().DeadLetters)
		assert.EqualValues(t, 13, s.queryInt("SELECT views FROM tags"))
	})
}
