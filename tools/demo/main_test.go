//go:build all

package main

import (
	"bufio"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// TestDemo runs the README's command, and sends SIGINT to the whole process group, as Ctrl-C in a terminal does.
func TestDemo(t *testing.T) {
	output, input, err := os.Pipe()
	require.NoError(t, err)
	defer output.Close()
	cmd := exec.Command("make", "--no-print-directory", "demo", "KEEP=1")
	cmd.Dir, cmd.Stdout, cmd.Stderr = "../..", input, input
	child, err := testenv.StartChild(cmd)
	require.NoError(t, err)
	input.Close()

	var text strings.Builder
	for lines := bufio.NewScanner(output); lines.Scan(); {
		text.WriteString(lines.Text() + "\n")
		if strings.Contains(lines.Text(), "until Ctrl-C") {
			require.NoError(t, syscall.Kill(-child.PID(), syscall.SIGINT))
		}
	}
	<-child.Exited()
	require.Regexp(t, `(?s)views = 100000;.*until Ctrl-C.* status --config \S+\n$`, text.String())
}
