package testenv

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFreshetBinaryRuns(t *testing.T) {
	t.Parallel()
	help, err := runCommand(exec.Command(FreshetBinary(t), "--help"))
	require.NoError(t, err)
	require.Contains(t, help, "freshet")
}
