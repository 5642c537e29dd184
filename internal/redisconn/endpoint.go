package redisconn

import (
	"context"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/redis/go-redis/v9"
)

// errReplaced wraps io.EOF, after which go-redis repeats a command on a new connection.
var errReplaced = fmt.Errorf("the address of Redis now leads to another process: %w", io.EOF)

// endpoint keeps all open connections to one address on one Redis process.
//
// After a failover behind an address, the old process may go on answering the
// connections that it has. A heartbeat could then be read from the new process, and
// a key from the old. So a connection that reaches a new process closes all the others.
type endpoint struct {
	mu          sync.Mutex
	runID       string
	connections map[*trackedConn]struct{}
}

// verifyRunID returns errReplaced if runID differs from that of the previous connection. It then calls
// onReplaced and closes every connection, including the one that reported runID.
func (e *endpoint) verifyRunID(runID string, onReplaced func()) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	previous := e.runID
	e.runID = runID
	if previous == "" || previous == runID {
		return nil
	}
	onReplaced()
	for conn := range e.connections {
		conn.replaced.Store(true)
		go conn.Conn.Close() // closing TLS writes an alert, which can block
	}
	clear(e.connections)
	return errReplaced
}

// DialHook implements [redis.Hook].
func (e *endpoint) DialHook(next redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := next(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		tracked := &trackedConn{Conn: conn, endpoint: e}
		e.mu.Lock()
		defer e.mu.Unlock()
		e.connections[tracked] = struct{}{}
		if socket, ok := conn.(syscall.Conn); ok { // go-redis uses it to test idle connections
			return trackedSocket{tracked, socket}, nil
		}
		return tracked, nil
	}
}

// ProcessHook implements [redis.Hook].
func (*endpoint) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

// ProcessPipelineHook implements [redis.Hook].
func (*endpoint) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

// trackedConn is a connection that its endpoint may close.
type trackedConn struct {
	net.Conn
	endpoint *endpoint
	replaced atomic.Bool
}

type trackedSocket struct {
	*trackedConn
	syscall.Conn
}

func (c *trackedConn) Read(buffer []byte) (int, error) {
	return c.checkReplaced(c.Conn.Read(buffer))
}

func (c *trackedConn) Write(data []byte) (int, error) {
	return c.checkReplaced(c.Conn.Write(data))
}

func (c *trackedConn) checkReplaced(byteCount int, err error) (int, error) {
	if c.replaced.Load() {
		return 0, errReplaced
	}
	return byteCount, err
}

func (c *trackedConn) Close() error {
	c.endpoint.mu.Lock()
	delete(c.endpoint.connections, c)
	c.endpoint.mu.Unlock()
	return c.Conn.Close()
}
