//go:build !linux

package testenv

import "syscall"

// childAttributes puts a child in its own process group, so that Ctrl-C reaches only the parent,
// which then stops its children in order. If the parent dies first, cleanupScript kills the child.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true}
}

// waitUntilStopped does nothing, because macOS suspends all threads of a process at once.
func waitUntilStopped(int) {}
