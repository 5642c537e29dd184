package testenv

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// cleanupScript reads standard input until EOF, which occurs when the tempDirectory is closed or its
// owner dies. It then kills the PID on the last line, if any, and removes the directory. It retries
// the removal because a dying server may still create a file.
const cleanupScript = `
while read -r line; do pid=$line; done
[ -z "$pid" ] || kill -9 "$pid"
rm -rf "$1" || { sleep 1; rm -rf "$1"; }`

// tempDirectory is a temporary directory that is removed even if this process is killed.
type tempDirectory struct {
	dir        string
	cleanupCmd *exec.Cmd
	input      io.WriteCloser
}

func newTempDirectory() (*tempDirectory, error) {
	dir, err := os.MkdirTemp("", "freshet-")
	if err != nil {
		return nil, err
	}
	d := &tempDirectory{dir: dir, cleanupCmd: exec.Command("/bin/sh", "-c", cleanupScript, "cleanup", dir)}
	d.cleanupCmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // it must survive Ctrl-C
	if d.input, err = d.cleanupCmd.StdinPipe(); err == nil {
		err = d.cleanupCmd.Start()
	}
	if err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	return d, nil
}

func (d *tempDirectory) path(name string) string { return filepath.Join(d.dir, name) }

// setServerPID sets the process that cleanupScript kills, and clearServerPID unsets it.
func (d *tempDirectory) setServerPID(pid int) { fmt.Fprintln(d.input, pid) }
func (d *tempDirectory) clearServerPID()      { fmt.Fprintln(d.input) }

func (d *tempDirectory) close() {
	d.input.Close()
	_ = d.cleanupCmd.Wait()
}

var sharedTempDirectories memo[string, *tempDirectory]

// getSharedTempDirectory returns the directory for purpose, which exists until this process exits.
func getSharedTempDirectory(purpose string) (*tempDirectory, error) {
	return sharedTempDirectories.get(purpose, newTempDirectory)
}
