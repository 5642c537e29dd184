package budget

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestClassLimitsAreTiered(t *testing.T) {
	var b Budget
	first := &Account{Budget: &b}
	require.ErrorIs(t, first.Reserve(MaxAccountBytes+1), ErrTooLarge)
	require.True(t, first.TryReserveOptional(optionalLimit))
	require.False(t, first.TryReserveOptional(1))

	second := first.Fork()
	require.NoError(t, second.Resize(largeAccountLimit-optionalLimit))
	require.ErrorIs(t, second.Reserve(1), ErrExhausted)

	for range (smallAccountLimit - largeAccountLimit) / smallAccountBytes {
		require.NoError(t, first.Fork().Reserve(smallAccountBytes))
	}
	require.ErrorIs(t, first.Fork().Reserve(1), ErrExhausted)
	require.True(t, b.TryReserve(Size-smallAccountLimit))
	require.False(t, b.TryReserve(1))

	require.NoError(t, second.Reserve(-1))
	first.Close()
	require.NoError(t, first.Reserve(1000), "a reservation after Close does not leak")
	require.EqualValues(t, Size-optionalLimit-1, b.reservedBytes.Load())
}
