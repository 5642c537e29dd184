package audit_test

import (
	"context"
	"crypto/md5"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/audit"
	"github.com/freshet-cache/freshet/internal/bulk"
	"github.com/freshet-cache/freshet/internal/cachestore"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/migrations"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

const (
	items     = "CREATE TABLE items (id INT PRIMARY KEY, name TEXT)"
	itemCache = `
caches:
  item: {key: "item:{id}", table: items, store: json, columns: all, second_pass: 0s}`
)

type deployment struct {
	*fixture.Deployment
	t      *testing.T
	runner *bulk.Runner
}

func newDeployment(t *testing.T, rows int, opts fixture.Options) *deployment {
	opts.Schema = items
	r := fixture.New(t, opts)
	r.InsertItems(1, rows)
	return &deployment{r, t, r.NewRunner()}
}

// fillKeys fills the keys of ids from first to last, as readers would.
func (s *deployment) fillKeys(name string, first, last int) {
	page := bulk.Page{Cache: s.runner.Catalog.Cache(name)}
	for id := first; id <= last; id++ {
		ref, err := page.Cache.BuildRefFromValues([]string{fmt.Sprint(id)})
		assert.NoError(s.t, err)
		page.Refs = append(page.Refs, ref)
	}
	_, err := s.runner.FillPage(context.Background(), cachestore.IfAbsent, page)
	assert.NoError(s.t, err)
}

// runAudit returns the counts, and a line for each stale key, in order.
func (s *deployment) runAudit(opts audit.Options) (counts []audit.CacheCounts, stale []string) {
	opts.Caches, opts.OnProgress = s.runner.Catalog.Caches(), func(int64) {}
	opts.OnFinding = func(f audit.Finding) {
		line := f.Key + ": " + f.Problem
		for _, d := range f.Fields {
			line += fmt.Sprintf(", %s %s/%s", d.Field, string(d.Redis), string(d.MySQL)) // an absent field is empty, not null
		}
		stale = append(stale, line)
	}
	counts, err := audit.Run(s.t.Context(), s.runner, opts)
	assert.NoError(s.t, err)
	slices.Sort(stale)
	return counts, stale
}

func (s *deployment) execUnlogged(statements string) {
	s.Exec("SET sql_log_bin = 0;\n" + statements + ";\nSET sql_log_bin = 1")
}

func TestFindsAndRepairs(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"no worker", "worker", "cluster"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			opts := fixture.Options{Config: itemCache + `
  hash: {key: "hash:{id}", table: items, store: hash, columns: [id, name], second_pass: 0s}
  hidden: {key: "hidden:{id|md5}", table: items, store: json, columns: [name], compress: zstd, second_pass: 0s}
  list:
    key: "list:{n}"
    store: json
    query: SELECT name FROM items WHERE id <= :n ORDER BY id
    params: {n: {type: int}}
    depends_on: [{table: items}]
    second_pass: 0s
  own: {key: "own:{id}", table: items, second_pass: 0s}
  hot: {key: "hot:1", store: json, query: SELECT NOW(6), schedule: "@daily"}`}
			if mode == "cluster" {
				cluster := testenv.NewCluster(t, testenv.ClusterOptions{Masters: 3})
				opts.Redis, opts.RedisYAML = cluster.Client(), cluster.YAML()
			}
			s := newDeployment(t, 9, opts)
			if mode != "no worker" {
				s.StartWorker()
			}
			s.fillKeys("item", 1, 11)
			s.fillKeys("hash", 1, 2)
			s.fillKeys("hidden", 1, 1)
			s.fillKeys("list", 2, 2)
			s.SetStaleKeys("own:1", "item:1:reviews")
			require.NoError(t, s.Redis.Set(t.Context(), "item:9", `{"name": "item\u00209", "id": 9}`, 0).Err())
			counts, stale := s.runAudit(audit.Options{})
			require.Empty(t, stale)
			require.Equal(t, []audit.CacheCounts{
				{Cache: "item", Checked: 11}, {Cache: "hash", Checked: 2}, {Cache: "hidden", Checked: 1}, {Cache: "list", Checked: 1},
				{Cache: "own", NotComparable: "the application owns its values"},
				{Cache: "hot", NotComparable: "it follows only its schedule, so it is meant to lag"},
			}, counts)

			s.execUnlogged("UPDATE items SET name = NULL WHERE id = 1;\nDELETE FROM items WHERE id = 3;\nINSERT INTO items VALUES (10, '')")
			s.SetStaleKeys("item:4", "hash:2")
			expected := []string{
				`hash:1: differs from MySQL, name "item 1"/`,
				`hash:2: a string where a hash belongs`,
				fmt.Sprintf(`hidden:%x: differs from MySQL, name "item 1"/null`, md5.Sum([]byte("1"))),
				`item:10: remembered as having no row, but the row exists`,
				`item:1: differs from MySQL, name "item 1"/null`,
				`item:3: its row is gone`,
				`item:4: not the JSON that Freshet stores`,
				`list:2: differs from MySQL, [0].name "item 1"/null`,
			}
			_, stale = s.runAudit(audit.Options{})
			require.Equal(t, expected, stale)
			counts, stale = s.runAudit(audit.Options{Repair: true})
			require.Equal(t, expected, stale, "an audit alone changes nothing")
			require.Equal(t, audit.CacheCounts{Cache: "item", Checked: 11, Stale: 4, Repaired: 4}, counts[0])
			require.Equal(t, `{"id":1,"name":null}`, s.Redis.Get(t.Context(), "item:1").Val())
			_, stale = s.runAudit(audit.Options{})
			require.Empty(t, stale)
		})
	}
}

func TestSample(t *testing.T) {
	t.Parallel()
	s := newDeployment(t, 500, fixture.Options{Config: itemCache})
	s.fillKeys("item", 1, 500)
	s.Exec("UPDATE items SET name = ''")
	counts, first := s.runAudit(audit.Options{Sample: 20})
	require.Equal(t, []audit.CacheCounts{{Cache: "item", Checked: 20, Stale: 20}}, counts)
	_, second := s.runAudit(audit.Options{Sample: 20})
	require.NotEqual(t, first, second)
}

// The audit finds a change that is not yet applied. By the last recheck, the row has changed back and is cached
// again, so the key holds its original value.
func TestRowThatChangesBackIsNotReported(t *testing.T) {
	t.Parallel()
	s, ctx := newDeployment(t, 1, fixture.Options{Config: itemCache}), t.Context()
	s.fillKeys("item", 1, 1)
	s.Exec("UPDATE items SET name = 'new'")
	require.NoError(t, s.Store.State.PublishReport(ctx, "behind", []byte("{}"), time.Hour))
	heartbeatRequests := s.Redis.PSubscribe(ctx, "*poke")
	defer heartbeatRequests.Close()
	_, err := heartbeatRequests.Receive(ctx)
	require.NoError(t, err)

	falsePositives := make(chan []string, 1)
	go func() {
		_, stale := s.runAudit(audit.Options{})
		falsePositives <- stale
	}()
	select {
	case <-heartbeatRequests.Channel():
	case stale := <-falsePositives:
		t.Fatalf("the audit did not wait for the worker, and found %q", stale)
	}
	s.Exec("UPDATE items SET name = 'item 1'")
	require.NoError(t, s.Store.Keys.Evict(ctx, []string{"item:1"}))
	s.fillKeys("item", 1, 1)
	require.NoError(t, s.Store.State.PublishReport(ctx, "behind", nil, 0))
	require.Empty(t, <-falsePositives)
}

// repeatInBackground calls each function of work in a loop until stop is called.
func repeatInBackground(work ...func()) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var group sync.WaitGroup
	for _, do := range work {
		group.Go(func() {
			for ctx.Err() == nil {
				do()
			}
		})
	}
	return func() {
		cancel()
		group.Wait()
	}
}

func TestOnlyTheStaleKeyUnderHeavyWrites(t *testing.T) {
	t.Parallel()
	s := newDeployment(t, 21, fixture.Options{Config: itemCache})
	s.StartWorker()
	s.fillKeys("item", 1, 21)
	s.execUnlogged("UPDATE items SET name = '' WHERE id = 21")
	defer repeatInBackground(func() {
		_, err := s.DB.Exec("UPDATE items SET name = IF(name = 'a', 'b', 'a') WHERE id <= 20")
		assert.NoError(t, err)
	}, func() { s.fillKeys("item", 1, 20) })()
	for range 30 {
		_, stale := s.runAudit(audit.Options{})
		require.Equal(t, []string{`item:21: differs from MySQL, name "item 21"/""`}, stale)
	}
}

func TestUnflushedWritesAreNotReported(t *testing.T) {
	t.Parallel()
	s := newDeployment(t, 2, fixture.Options{Config: `
caches:
  item: {key: "item:{id}", table: items, store: hash, columns: all, write_back: {set: [name], durability: memory}}`})
	_, err := migrations.Apply(t.Context(), s.DB.DB)
	require.NoError(t, err)
	client, err := cache.Open(t.Context(), s.ConfigPath)
	require.NoError(t, err)
	defer client.Close()
	rows, err := cache.Of[map[string]any](client, "item")
	require.NoError(t, err)
	s.fillKeys("item", 1, 2)
	s.Exec("UPDATE items SET name = '' WHERE id = 2")
	writes := 0
	write := func() {
		writes++
		assert.NoError(t, rows.Set(t.Context(), cache.Values{"name": fmt.Sprint(writes % 2)}, 1))
	}
	write()
	defer repeatInBackground(write)()
	for range 20 {
		_, stale := s.runAudit(audit.Options{})
		require.Equal(t, []string{`item:2: differs from MySQL, name "item 2"/""`}, stale)
	}
}

func TestWorkerRepairsAnUnloggedChange(t *testing.T) {
	t.Parallel()
	s := newDeployment(t, 3000, fixture.Options{Config: "audit: {rate: 5000}" + itemCache + `
  hidden: {key: "hidden:{id|sha1}", table: items, store: json, columns: [name], second_pass: 0s}`})
	w := s.StartWorker()
	s.fillKeys("item", 1, 3000)
	s.fillKeys("hidden", 2500, 2500)
	s.execUnlogged("UPDATE items SET name = 'secret' WHERE id = 2500")
	var status *audit.Status
	testenv.WaitUntil(t, "the repairs", func() bool {
		status = w.Status().Audit
		return status.Caches[0].Repaired == 1 && status.Caches[1].Repaired == 1
	})
	require.Equal(t, `{"id":2500,"name":"secret"}`, s.Redis.Get(t.Context(), "item:2500").Val())
	text, err := json.Marshal(status)
	require.NoError(t, err)
	require.Contains(t, string(text), `"key":"item:2500","problem":"differs from MySQL","fields":[{"field":"name"}],"repaired":true`)
	require.NotContains(t, string(text)+w.Logs.String(), "secret")
}

func TestExplain(t *testing.T) {
	t.Parallel()
	s := newDeployment(t, 3, fixture.Options{Config: itemCache + `
  hidden: {key: "hidden:{id|md5}", table: items, store: json, columns: [name]}
  own: {key: "own:{id}", table: items}`})
	s.fillKeys("item", 1, 4)
	s.fillKeys("hidden", 2, 2)
	s.SetStaleKeys("own:1")
	s.Exec("UPDATE items SET name = '' WHERE id = 2")
	for key, expected := range map[string]string{
		"item:1": "item map[id:1] string fresh",
		"item:2": "item map[id:2] string stale",
		"item:4": "item map[id:4] no such row fresh",
		"item:5": "item map[id:5] nothing not cached",
		"own:1":  "own map[id:1] string not comparable",
		fmt.Sprintf("hidden:%x", md5.Sum([]byte("2"))): "hidden map[id:2] string stale",
	} {
		e, err := audit.ExplainKey(t.Context(), s.runner, key)
		require.NoError(t, err)
		assert.Equal(t, expected, fmt.Sprint(e.Cache, " ", e.Params, " ", e.Holds, " ", e.Verdict))
	}
	_, err := audit.ExplainKey(t.Context(), s.runner, "item:one")
	require.ErrorContains(t, err, "fits no cache")
}
