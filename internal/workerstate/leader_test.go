package workerstate_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/storetest"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestLeadershipIsExclusive(t *testing.T) {
	t.Parallel()
	s, _ := storetest.NewStandalone(t)
	acquire := func(worker string, term time.Duration) bool {
		acquired, err := s.State.AcquireLeadership(t.Context(), worker, term)
		require.NoError(t, err)
		return acquired
	}
	require.True(t, acquire("a", time.Hour))
	require.NoError(t, s.State.ReleaseLeadership(t.Context(), "b"))
	require.False(t, acquire("b", time.Hour))
	require.NoError(t, s.State.ReleaseLeadership(t.Context(), "a"))
	require.True(t, acquire("b", 50*time.Millisecond))
	testenv.WaitUntil(t, "b's term to end", func() bool { return acquire("a", time.Hour) })
}
