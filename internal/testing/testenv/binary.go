package testenv

import (
	"fmt"
	"os/exec"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
)

// FreshetBinary is like BuildFreshet, but fails the test on an error.
func FreshetBinary(t testing.TB) string {
	t.Helper()
	return must(t, BuildFreshet)
}

// BuildFreshet builds the freshet binary once for this process, and returns its path.
// The binary has the race detector if this process has it.
func BuildFreshet() (string, error) { return buildFreshetOnce() }

var buildFreshetOnce = sync.OnceValues(buildFreshet)

func buildFreshet() (string, error) {
	directory, err := getSharedTempDirectory("binaries")
	if err != nil {
		return "", err
	}
	// The caller may be in the benchmark module, which has different dependencies, so build in the root
	// module.
	root, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/freshet-cache/freshet").Output()
	if err != nil {
		return "", fmt.Errorf("finding Freshet's source, which must contain the working directory: %w", err)
	}
	args := []string{"build", "-C", strings.TrimSpace(string(root)), "-buildvcs=false", "-o", directory.path("freshet")}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	_, err = runCommand(exec.Command("go", append(args, "./cmd/freshet")...))
	return directory.path("freshet"), err
}
