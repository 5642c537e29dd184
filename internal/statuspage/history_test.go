package statuspage_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/statuspage"
)

func TestHistory(t *testing.T) {
	var history statuspage.History
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	add := func(second int64, readings ...statuspage.Sample) statuspage.Point {
		history.Add(at(second), readings)
		points := history.Points()
		return points[len(points)-1]
	}
	a := func(second, changes int64) statuspage.Sample {
		return statuspage.Sample{Worker: "a", At: at(second), Changes: changes, Lag: new(0.5)}
	}
	b := func(second, changes int64) statuspage.Sample {
		return statuspage.Sample{Worker: "b", At: at(second), Changes: changes, Lag: new(2.0)}
	}
	require.Zero(t, add(0, a(0, 1000)).Changes, "the first sample has no rate")
	require.Equal(t, 10.0, add(1, a(2, 1020), b(50, 7)).Changes)
	require.Equal(t, statuspage.Point{At: at(2), Changes: 13, Lag: new(2.0)}, add(2, a(2, 1020), b(51, 10)), "a repeated sample keeps its rate")
	require.Equal(t, statuspage.Point{At: at(3)}, add(3))
	add(302)
	require.Len(t, history.Points(), 3)
}
