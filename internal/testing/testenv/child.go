package testenv

import (
	"os/exec"
	"syscall"
)

// Child is a subprocess, other than a database server, that is killed when this process exits.
type Child struct {
	cmd    *exec.Cmd
	exited <-chan struct{}
}

// StartChild starts cmd.
func StartChild(cmd *exec.Cmd) (*Child, error) {
	exited, err := spawnProcess(cmd)
	return &Child{cmd, exited}, err
}

// PID returns the child's process id.
func (c *Child) PID() int { return c.cmd.Process.Pid }

// Exited is closed when the child has exited.
func (c *Child) Exited() <-chan struct{} { return c.exited }

// Signal sends a signal, unless the child has exited.
func (c *Child) Signal(signal syscall.Signal) { _ = c.cmd.Process.Signal(signal) }

// Stop sends SIGTERM, waits, and returns the exit code.
func (c *Child) Stop() int {
	c.Signal(syscall.SIGTERM)
	<-c.exited
	return c.cmd.ProcessState.ExitCode()
}

// Kill sends SIGKILL and waits for the child to exit.
func (c *Child) Kill() {
	c.Signal(syscall.SIGKILL)
	<-c.exited
}
