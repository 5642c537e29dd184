package testenv

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/freshet-cache/freshet/internal/idle"
)

// Proxy forwards TCP connections to a target, and injects network faults.
type Proxy struct {
	Addr string

	port       *port
	listener   net.Listener
	goroutines sync.WaitGroup

	mu                sync.Mutex
	target            string
	delay             time.Duration
	resumed           chan struct{} // closed unless stalled
	pendingDrop       *replyDrop
	rewrite           [2][]byte       // the text to find in replies, and its replacement
	connectionsCtx    context.Context // cancelling it closes the current connections
	cancelConnections context.CancelFunc
}

// replyDrop is a pending DropReplyTo call.
type replyDrop struct {
	text []byte
	done chan struct{}
}

// NewProxy starts a proxy for one test.
func NewProxy(t testing.TB, target string) *Proxy {
	t.Helper()
	return startForTest(t, StartProxy, target)
}

// StartProxy starts a proxy that forwards to the address target.
func StartProxy(target string) (*Proxy, error) {
	port, err := reservePort()
	if err != nil {
		return nil, err
	}
	p := &Proxy{Addr: port.addr(), port: port, target: target, resumed: make(chan struct{})}
	if p.listener, err = net.Listen("tcp", p.Addr); err != nil {
		port.release()
		return nil, err
	}
	close(p.resumed)
	p.connectionsCtx, p.cancelConnections = context.WithCancel(context.Background())
	p.goroutines.Go(p.acceptConnections)
	return p, nil
}

// CloseConnections closes the open connections. The proxy still accepts new ones.
func (p *Proxy) CloseConnections() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cancelConnections()
	p.connectionsCtx, p.cancelConnections = context.WithCancel(context.Background())
}

// Stall suspends forwarding on open and new connections without closing them, so each end sees an
// unresponsive peer.
func (p *Proxy) Stall() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if isClosed(p.resumed) {
		p.resumed = make(chan struct{})
	}
}

// Resume undoes Stall, and delivers the buffered data.
func (p *Proxy) Resume() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !isClosed(p.resumed) {
		close(p.resumed)
	}
}

// Retarget sends new connections to addr. Open connections keep their target.
func (p *Proxy) Retarget(addr string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = addr
}

// Delay adds the latency d to all data, in both directions.
func (p *Proxy) Delay(d time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.delay = d
}

// RewriteReplies replaces from with to in the target's replies on new connections. The two strings
// must have the same length. A match that spans two reads is not replaced.
func (p *Proxy) RewriteReplies(from, to string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rewrite = [2][]byte{[]byte(from), []byte(to)}
}

// DropReplyTo forwards the next request that contains text, and then closes that connection instead
// of forwarding the reply. The server executes the request, but the client cannot know that. The
// returned channel is closed when the reply has been dropped.
func (p *Proxy) DropReplyTo(text string) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pendingDrop = &replyDrop{text: []byte(text), done: make(chan struct{})}
	return p.pendingDrop.done
}

// Close closes the proxy and its connections.
func (p *Proxy) Close() {
	p.listener.Close()
	p.mu.Lock()
	p.cancelConnections()
	p.mu.Unlock()
	p.goroutines.Wait()
	p.port.release()
}

func (p *Proxy) acceptConnections() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.mu.Lock()
		ctx, target := p.connectionsCtx, p.target
		p.mu.Unlock()
		p.goroutines.Go(func() { p.relayConnection(ctx, client, target) })
	}
}

// relayConnection connects client to target until the target disconnects or ctx is done.
func (p *Proxy) relayConnection(ctx context.Context, client net.Conn, target string) {
	defer client.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		p.waitUntilDue(ctx, p.computeDueTime())
		return
	}
	context.AfterFunc(ctx, func() {
		client.Close()
		server.Close()
	})

	var triggeredDrop atomic.Pointer[replyDrop]
	p.goroutines.Go(func() {
		var recent []byte
		p.forwardData(ctx, server, client, func(request []byte) bool {
			// Keep earlier bytes, because the text may span two reads.
			recent = append(recent[max(0, len(recent)-4096):], request...)
			if drop := p.takeReplyDrop(recent, len(request)); drop != nil {
				triggeredDrop.Store(drop)
			}
			return true
		})
		_ = server.(*net.TCPConn).CloseWrite()
	})
	p.mu.Lock()
	from, to := p.rewrite[0], p.rewrite[1]
	p.mu.Unlock()
	p.forwardData(ctx, client, server, func(reply []byte) bool {
		if len(from) > 0 {
			copy(reply, bytes.ReplaceAll(reply, from, to))
		}
		return triggeredDrop.Load() == nil
	})
	if drop := triggeredDrop.Load(); drop != nil {
		// The dropped reply may belong to an earlier request of a pipeline, so let the server finish.
		client.Close()
		close(drop.done)
		_, _ = io.Copy(io.Discard, server)
	}
}

// chunk is the result of one read, queued until dueAt. Empty data marks the end of the stream.
type chunk struct {
	data  []byte
	dueAt time.Time
}

// forwardData copies data until either connection closes or filter returns false. Chunks are read
// ahead and delayed concurrently, so that a delay adds latency without limiting throughput.
func (p *Proxy) forwardData(ctx context.Context, to, from net.Conn, filter func([]byte) bool) {
	chunks, ended := make(chan chunk, 64), make(chan struct{})
	defer close(ended)
	p.goroutines.Go(func() {
		for buffer, n := make([]byte, 64<<10), 1; n > 0; {
			n, _ = from.Read(buffer)
			select {
			case chunks <- chunk{bytes.Clone(buffer[:n]), p.computeDueTime()}:
			case <-ended:
				return
			}
		}
	})
	for next := range chunks {
		if !p.waitUntilDue(ctx, next.dueAt) || len(next.data) == 0 || !filter(next.data) {
			return
		}
		if _, err := to.Write(next.data); err != nil {
			return
		}
	}
}

// computeDueTime returns the time at which data that arrives now may be forwarded.
func (p *Proxy) computeDueTime() time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Now().Add(p.delay)
}

// waitUntilDue waits until dueAt has passed and the proxy is not stalled. It returns false if ctx is done.
func (p *Proxy) waitUntilDue(ctx context.Context, dueAt time.Time) bool {
	if wait := time.Until(dueAt); wait > 0 {
		idle.Sleep(ctx, wait)
	}
	p.mu.Lock()
	resumed := p.resumed
	p.mu.Unlock()
	select {
	case <-resumed:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// takeReplyDrop clears and returns the pending replyDrop if its text ends within the last newBytes
// bytes of stream.
func (p *Proxy) takeReplyDrop(stream []byte, newBytes int) *replyDrop {
	p.mu.Lock()
	defer p.mu.Unlock()
	drop := p.pendingDrop
	if drop == nil {
		return nil
	}
	start := min(len(stream), max(0, len(stream)-newBytes-len(drop.text)+1))
	if !bytes.Contains(stream[start:], drop.text) {
		return nil
	}
	p.pendingDrop = nil
	return drop
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
