package kafka_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestWorkersWithoutAPartitionStayIdle(t *testing.T) {
	t.Parallel()
	p := newPipeline(t, fixture.Options{}, "maxwell", 1)
	workers := []*fixture.Worker{p.StartWorkerAsync(), p.StartWorkerAsync(), p.StartWorkerAsync()}
	testenv.WaitUntil(t, "two workers to have no partition", func() bool {
		idleCount := 0
		for _, w := range workers {
			if strings.Contains(w.Logs.String(), "no Kafka partition is assigned") && len(w.Status().Streams) == 0 {
				idleCount++
			}
		}
		return idleCount == 2
	})
	// Each session saves its journal four times a second, so the heartbeat passes many saves.
	end := time.Now().Add(2 * time.Second)
	testenv.WaitUntil(t, "the heartbeat to advance by 2 s", func() bool {
		freshness, err := p.Store.State.ReadFreshness(t.Context())
		return err == nil && freshness.Applied["user"].After(end)
	})
	for _, w := range workers {
		assert.Zero(t, w.Status().Restarts)
		assert.NotContains(t, w.Logs.String(), "Redis was flushed")
	}
}
