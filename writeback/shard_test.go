package writeback_test

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/writeback"
)

// runFlusher runs a new flusher until stop is called or the test ends.
func (s *deployment) runFlusher() (flusher *writeback.Flusher, stop func()) {
	flusher = s.newFlusher()
	ctx, cancel := context.WithCancel(s.ctx)
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(s.t, flusher.Run(ctx)) })
	stop = func() { cancel(); running.Wait() }
	s.t.Cleanup(stop)
	return flusher, stop
}

func (s *deployment) waitForViews(id int, expected int64) {
	s.t.Helper()
	testenv.WaitUntil(s.t, fmt.Sprint(expected, " views of article ", id), func() bool { return s.selectArticle(id).Views == expected })
}

// countCalls returns how often a node has run a command.
func countCalls(ctx context.Context, node *testenv.Redis, command string) (count int) {
	if match := regexp.MustCompile("cmdstat_" + command + `:calls=(\d+)`).FindStringSubmatch(node.Client().Info(ctx, "commandstats").Val()); match != nil {
		count, _ = strconv.Atoi(match[1])
	}
	return count
}

func TestClusterWithVaryingHashTag(t *testing.T) {
	args := append([]string{"--cluster-require-full-coverage", "no"}, fsyncAlwaysArgs...)
	s, cluster := deployOnCluster(t, testenv.ClusterOptions{Args: args}, "article:{{{id}}}")
	startSubtest := func(t *testing.T) {
		s.t = t
		s.Exec("UPDATE articles SET views = 0")
	}
	flushAll := func(t *testing.T) {
		for _, node := range cluster.Nodes {
			require.NoError(t, node.Client().FlushAll(s.ctx).Err())
		}
	}

	t.Run("a loss is reported although the flusher has not seen the log", func(t *testing.T) {
		startSubtest(t)
		s.flush()
		s.addAndExit(1, 1)
		flushAll(t)
		s.flush()
		assert.Contains(t, s.logs.String(), "Redis has lost the write-back log")
	})
	t.Run("writes are resent after FLUSHALL", func(t *testing.T) {
		startSubtest(t)
		for id := 1; id <= 6; id++ {
			s.addViews(id, 1)
		}
		flushAll(t)
		s.drainUntilViews(6)
	})
	t.Run("an idle flusher does not scan the slots", func(t *testing.T) {
		startSubtest(t)
		node := cluster.Nodes[0]
		s.addViews(49, 1) // so that the ledger lists the cache
		s.flush()
		readOnly, _, _ := strings.Cut(s.Config, "    write_back:")
		for _, config := range []string{readOnly, s.Config} { // the cache is retired, and then in use
			s.WriteConfig(config)
			_, stop := s.runFlusher()
			waitForPasses := func() { // each pass has one SPOP, or in a scan over 5,000 EXISTS
				spops, exists := countCalls(s.ctx, node, "spop"), countCalls(s.ctx, node, "exists")
				testenv.WaitUntil(t, "two passes", func() bool {
					return countCalls(s.ctx, node, "spop") >= spops+2 || countCalls(s.ctx, node, "exists") > exists+15_000
				})
			}
			waitForPasses()
			before := countCalls(s.ctx, node, "exists")
			waitForPasses()
			assert.Less(t, countCalls(s.ctx, node, "exists")-before, 1000)
			if config != readOnly {
				s.addViews(50, 1)
				s.waitForViews(50, 1)
			}
			stop()
		}
	})
	t.Run("a hung or dead shard delays no other", func(t *testing.T) {
		startSubtest(t)
		hung, healthyID := cluster.Owner("{1}"), 2
		for cluster.Owner(fmt.Sprintf("{%d}", healthyID)) == hung {
			healthyID++
		}
		healthy := cluster.Owner(fmt.Sprintf("{%d}", healthyID))
		s.addViews(1, 1)
		_, stop := s.runFlusher()
		s.waitForViews(1, 1)
		hung.Pause()
		blocked := make(chan error, 1)
		go func() { blocked <- s.articles.Increment(s.ctx, "views", 1, 1) }()
		for range 5 {
			s.addViews(healthyID, 1)
		}
		assert.Empty(t, blocked, "the healthy shard's writes must end before the hung shard's time out")
		s.waitForViews(healthyID, 5)

		// The same holds for a client and a flusher that start once the cluster has marked the shard as failed.
		stop()
		hung.Kill()
		testenv.WaitUntil(t, "the shard to be marked", func() bool { return strings.Contains(healthy.Client().ClusterNodes(s.ctx).Val(), "master,fail ") })
		s.addAndExit(healthyID, 1)
		_, err := s.newFlusher().Drain(s.ctx)
		assert.Error(t, err)
		assert.EqualValues(t, 6, s.selectArticle(healthyID).Views)
	})
}
