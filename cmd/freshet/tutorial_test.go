package main_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// TestTutorial runs the code blocks of tutorial.md in order, with the real clients on
// private servers, and compares the output of each command with the page.
func TestTutorial(t *testing.T) {
	t.Parallel()
	mysql, redis := testenv.NewMySQL(t, testenv.MySQLOptions{}), testenv.NewRedis(t, testenv.RedisOptions{})
	directory, httpAddress := t.TempDir(), testenv.FreeAddr(t)
	mysqlHost, mysqlPort, err := net.SplitHostPort(mysql.Addr)
	require.NoError(t, err)

	// These wrappers come first on PATH and direct each client to the test's servers.
	// With --no-raw, redis-cli formats its replies as it does on a terminal.
	for name, commandLine := range map[string]string{
		"freshet": fmt.Sprintf("%q", testenv.FreshetBinary(t)),
		"mysql": fmt.Sprintf("env MYSQL_PWD=%s %q --no-defaults --protocol=tcp --host=%s --port=%s --user=root",
			testenv.RootPassword, testenv.InstallCondaTool(t, "mysql-client=8.4", "mysql"), mysqlHost, mysqlPort),
		"redis-cli": fmt.Sprintf("%q --no-raw -u %s", testenv.InstallCondaTool(t, "redis-server=8.8", "redis-cli"), redis.URL()),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(directory, name), []byte("#!/bin/sh\nexec "+commandLine+` "$@"`), 0o700))
	}
	newCommand := func(script string) *exec.Cmd {
		command := exec.CommandContext(t.Context(), "sh", "-ec", script)
		command.Dir, command.Env = directory, append(os.Environ(), "PATH="+directory+":"+os.Getenv("PATH"))
		return command
	}
	runScript := func(script string) string {
		output, err := newCommand(script).CombinedOutput()
		require.NoError(t, err, "%s\n%s", script, output)
		return string(output)
	}

	for _, block := range findInPage(t, "tutorial.md", "(?s)```(\\w*)\n(.*?)```") {
		switch language, text := block[1], block[2]; language {
		case "sql":
			runScript("mysql <<'EOF'\n" + text + "EOF")
		case "yaml":
			config := localizeExample(t, text, "127.0.0.1:3306", mysql.Addr, "redis://127.0.0.1:6379", redis.URL()) + "http:\n  listen: " + httpAddress
			require.NoError(t, os.WriteFile(filepath.Join(directory, "freshet.yaml"), []byte(config), 0o600))
		case "sh": // the worker, in the second terminal
			command := newCommand("exec " + text)
			command.Stdout, command.Stderr = t.Output(), t.Output()
			worker, err := testenv.StartChild(command)
			require.NoError(t, err)
			defer worker.Kill()
			runScript("freshet wait")
		case "console":
			for _, step := range strings.Split("\n"+strings.TrimSuffix(text, "\n"), "\n$ ")[1:] {
				script, expectedOutput, _ := strings.Cut(step+"\n", "\n")
				if strings.HasPrefix(script, "curl ") {
					script = localizeExample(t, script, "127.0.0.1:8470", httpAddress)
				}
				require.Equal(t, expectedOutput, runScript(script), script)
			}
		default:
			t.Fatalf("tutorial.md has a code block in the unsupported language %q", language)
		}
	}
}
