package testenv

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// childAttributes puts a child in its own process group, so that Ctrl-C reaches only the parent,
// which then stops its children in order. The kernel kills the child if the parent dies first.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// waitUntilStopped waits until the child pid has stopped or exited. It does not reap the child.
func waitUntilStopped(pid int) {
	pollUntil(func() bool {
		err := unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil)
		return !errors.Is(err, unix.EINTR)
	})
}
