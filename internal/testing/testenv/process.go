package testenv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"time"
)

// process is a server that can be stopped, killed, paused and started again with
// the same ports and files. Its methods may be called from any goroutine.
type process struct {
	program    program
	args       []string
	checkReady func(context.Context) error // returns nil once the server responds
	tempDir    *tempDirectory
	ports      []*port

	mu     sync.Mutex
	cmd    *exec.Cmd // nil while stopped
	exited <-chan struct{}
	paused bool
	closed bool
}

// newProcess locates the server program, and allocates a temporary directory and portCount ports.
func newProcess(flavor Flavor, ports int) (*process, error) {
	program, err := locateServer(flavor)
	if err != nil {
		return nil, err
	}
	p := &process{program: program}
	if p.tempDir, err = newTempDirectory(); err != nil {
		return nil, err
	}
	for range ports {
		port, err := reservePort()
		if err != nil {
			p.Close()
			return nil, err
		}
		p.ports = append(p.ports, port)
	}
	return p, nil
}

// Start starts a stopped server and waits until it responds. It does nothing if the server is running.
func (p *process) Start() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return errors.New("cannot start a closed server")
	}
	if p.isRunning() {
		return nil
	}
	log, err := os.OpenFile(p.tempDir.path("server.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := p.program.newCommand(p.args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = p.tempDir.dir, log, log
	if p.exited, err = spawnProcess(cmd); err != nil {
		return err
	}
	p.cmd, p.paused = cmd, false
	p.tempDir.setServerPID(cmd.Process.Pid)

	pollUntil(func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		err = p.checkReady(ctx)
		return err == nil || !p.isRunning()
	})
	if err != nil {
		p.terminate(syscall.SIGKILL)
		return fmt.Errorf("%s did not start: %w\n%s", cmd, err, p.Log())
	}
	return nil
}

// Stop shuts the server down cleanly, and returns when it has exited.
func (p *process) Stop() { p.withLock(func() { p.terminate(syscall.SIGTERM) }) }

// Kill simulates a crash with SIGKILL, and waits for the server to exit.
func (p *process) Kill() { p.withLock(func() { p.terminate(syscall.SIGKILL) }) }

// Pause suspends the server with SIGSTOP. Its connections stay open, but it sends no replies.
func (p *process) Pause() {
	p.withLock(func() {
		if !p.sendSignal(syscall.SIGSTOP) {
			return
		}
		p.paused = true
		// Until every thread has stopped, one of them could still reply to a request.
		waitUntilStopped(p.cmd.Process.Pid)
	})
}

// Resume undoes Pause.
func (p *process) Resume() {
	p.withLock(func() {
		p.sendSignal(syscall.SIGCONT)
		p.paused = false
	})
}

// Close kills the server, and removes its files.
func (p *process) Close() {
	p.withLock(func() {
		if p.closed {
			return
		}
		p.closed = true
		p.terminate(syscall.SIGKILL)
		p.tempDir.close()
		for _, port := range p.ports {
			port.release()
		}
	})
}

// Log returns what the server has printed.
func (p *process) Log() string {
	text, err := os.ReadFile(p.tempDir.path("server.log"))
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// isResponsive reports whether the server is neither stopped nor paused.
func (p *process) isResponsive() (up bool) {
	p.withLock(func() { up = p.isRunning() && !p.paused })
	return up
}

func (p *process) withLock(do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	do()
}

func (p *process) isRunning() bool { return p.cmd != nil && !isClosed(p.exited) }

// sendSignal sends signal to the server, and reports whether it was delivered.
func (p *process) sendSignal(signal syscall.Signal) bool {
	return p.cmd != nil && p.cmd.Process.Signal(signal) == nil
}

func (p *process) terminate(signal syscall.Signal) {
	if p.cmd == nil {
		return
	}
	p.sendSignal(signal)
	p.sendSignal(syscall.SIGCONT)
	select {
	case <-p.exited:
	case <-time.After(waitTimeout):
		p.sendSignal(syscall.SIGKILL)
		<-p.exited
	}
	p.tempDir.clearServerPID()
	p.cmd = nil
}

// spawnProcess starts cmd so that it is killed when this process exits. It returns a channel that is
// closed when the child has exited. Linux sends Pdeathsig when the parent thread exits, and Go may
// end any thread that is not locked, so a goroutine locks the thread for the child's lifetime.
func spawnProcess(cmd *exec.Cmd) (<-chan struct{}, error) {
	cmd.SysProcAttr = childAttributes()
	started, exited := make(chan error), make(chan struct{})
	go func() {
		defer close(exited)
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // the outcome is in cmd.ProcessState
		}
	}()
	return exited, <-started
}
