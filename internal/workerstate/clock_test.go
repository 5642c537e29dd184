package workerstate

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestClockCheck(t *testing.T) {
	// reading is a poll: the local time, the shard's time and the heartbeat's, in seconds.
	type reading struct {
		local, now, written int64
		isAccepted          bool
	}
	for description, readings := range map[string][]reading{
		"a worker that dies is judged by the age of its heartbeat": {{0, 100, 100, true}, {1, 101, 101, true}, {50, 150, 101, true}},
		"a step back to before the heartbeat":                      {{0, 100, 100, true}, {1, 101, 101, true}, {2, 42, 101, false}, {62, 102, 101, false}},
		"a step back that leaves the heartbeat in the past":        {{0, 100, 100, true}, {1, 101, 101, true}, {50, 110, 101, false}},
		"a new heartbeat after a step back":                        {{0, 100, 100, true}, {1, 41, 100, false}, {2, 42, 42, true}},
		"a heartbeat that was never seen to change":                {{0, 100, 99, true}, {5, 105, 99, false}, {6, 106, 106, true}},
	} {
		var check clockCheck
		start := time.Now()
		for i, r := range readings {
			at := start.Add(time.Duration(r.local) * time.Second)
			assert.Equal(t, r.isAccepted, check.acceptHeartbeat(requestSpan{at, at}, r.now*1e6, r.written*1e6), "%s, reading %d", description, i)
		}
	}
}
