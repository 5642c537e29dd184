//go:build all

package deployments_test

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

// example returns the commands under a heading of the manual.
func example(t *testing.T, heading string) string {
	return testenv.FindInFile(t, "../docs/deployment.md", "(?s)## "+heading+"\n.*?```sh\n(.*?)```")[0][1]
}

// shell runs commands in dir, with the additional environment variables env.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

func (s shell) command(program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(s.t.Context(), program, args...)
	cmd.Dir, cmd.Env = s.dir, append(os.Environ(), s.env...)
	return cmd
}

// run returns all that a command prints. The command must succeed.
func (s shell) run(program string, args ...string) string {
	s.t.Helper()
	output, err := s.command(program, args...).CombinedOutput()
	require.NoError(s.t, err, "%s %q:\n%s", program, args, output)
	return string(output)
}

// script runs lines of shell, each of which must succeed.
func (s shell) script(lines string) string {
	s.t.Helper()
	return s.run("sh", "-ec", lines)
}

// start returns at once. The end of the test stops the program.
func (s shell) start(program string, args ...string) *testenv.Child {
	s.t.Helper()
	cmd := s.command(program, args...)
	cmd.Stderr = s.t.Output()
	child, err := testenv.StartChild(cmd)
	require.NoError(s.t, err)
	s.t.Cleanup(child.Kill)
	return child
}

// installed returns the path of a program that does not run from an unpacked package.
func installed(t *testing.T, pkg, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	require.NoError(t, err, "run `sudo apt-get install %s`", pkg)
	return path
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

// tempFile returns the path of a new file, in its own directory.
func tempFile(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// fetch returns the body of an answer, or nothing if there is none.
func fetch(url string) string {
	response, err := http.Get(url)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}
