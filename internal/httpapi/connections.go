package httpapi

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/freshet-cache/freshet/internal/budget"
)

const (
	// The memory reserved for each connection's goroutine and buffers.
	plainConnectionBytes, tlsConnectionBytes = 24 << 10, 64 << 10
	// That reservation includes the first includedHeaderBytes of each request. Each further header byte is
	// held twice: in a line buffer and in a string.
	includedHeaderBytes, headerCopies = 4 << 10, 2
	// When connections reserve more than maxConnectionBudget, those idle for minIdleTime are closed, so
	// that the largest request still fits in the budget.
	maxConnectionBudget = 80 << 20
	minIdleTime         = time.Second
)

// listener reserves memory for each connection and its headers. It frees memory by closing the connection
// that has been idle longest, so a health check can always connect. A connection is idle unless an
// admitted /v1 request is using it.
type listener struct {
	net.Listener
	budget          *budget.Budget
	connectionBytes int

	mu            sync.Mutex
	connections   map[*connection]int // the bytes reserved for each
	reservedBytes int
}

type connection struct {
	net.Conn
	listener    *listener
	idleSince   atomic.Int64 // a readClock value, or 0 during an admitted request
	headerBytes atomic.Int64 // read since the last request ended
}

var startTime = time.Now()

func readClock() int64 { return int64(time.Since(startTime)) }

func (l *listener) Accept() (net.Conn, error) {
	for {
		inner, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		limitUnsentBytes(inner)
		c := &connection{Conn: inner, listener: l}
		l.mu.Lock()
		l.connections[c] = 0
		l.mu.Unlock()
		if l.resizeReservation(c, l.connectionBytes) {
			c.idleSince.Store(readClock())
			return c, nil
		}
		c.Close()
	}
}

// resizeReservation sets the reservation of c to totalBytes. It returns false if c is closed or the memory
// cannot be freed.
func (l *listener) resizeReservation(c *connection, totalBytes int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	heldBytes, open := l.connections[c]
	if !open {
		return false
	}
	added := totalBytes - heldBytes
	for added > 0 && l.reservedBytes+added > maxConnectionBudget {
		if !l.evictIdle(c, minIdleTime) {
			break
		}
	}
	for !l.budget.TryReserve(added) {
		if !l.evictIdle(c, 0) {
			return false
		}
	}
	l.connections[c], l.reservedBytes = totalBytes, l.reservedBytes+added
	return true
}

// evictIdle closes the connection, other than except, that has been idle longest. It is
// false if none has been idle for minTime.
func (l *listener) evictIdle(except *connection, minTime time.Duration) bool {
	var oldest *connection
	oldestSince := readClock() - int64(minTime)
	for c := range l.connections {
		if since := c.idleSince.Load(); c != except && since != 0 && since <= oldestSince {
			oldest, oldestSince = c, since
		}
	}
	if oldest != nil {
		l.removeConnection(oldest)
		oldest.Conn.Close()
	}
	return oldest != nil
}

func (l *listener) removeConnection(c *connection) {
	l.budget.Release(l.connections[c])
	l.reservedBytes -= l.connections[c]
	delete(l.connections, c)
}

// Read reserves memory for headers before net/http copies them out of its buffer.
func (c *connection) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 && c.idleSince.Load() != 0 {
		totalBytes := int(c.headerBytes.Add(int64(n)))
		if totalBytes == n { // only a request's first bytes count as activity
			c.idleSince.Store(readClock())
		}
		// Anything past maxHeaderBytes is a body that net/http discards.
		extraBytes := totalBytes - includedHeaderBytes
		if extraBytes > 0 && !c.listener.resizeReservation(c, c.listener.connectionBytes+headerCopies*min(extraBytes, maxHeaderBytes)) {
			return 0, budget.ErrExhausted
		}
	}
	return n, err
}

func (c *connection) Close() error {
	c.listener.mu.Lock()
	c.listener.removeConnection(c)
	c.listener.mu.Unlock()
	return c.Conn.Close()
}

// CloseWrite lets net/http deliver an error response to a client that is still sending its body.
func (c *connection) CloseWrite() error {
	if tcp, ok := c.Conn.(*net.TCPConn); ok {
		return tcp.CloseWrite()
	}
	return nil
}

type connectionKey struct{}

func withConnection(ctx context.Context, conn net.Conn) context.Context {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	return context.WithValue(ctx, connectionKey{}, conn)
}

func getConnection(r *http.Request) *connection {
	return r.Context().Value(connectionKey{}).(*connection)
}

// releaseHeaders wraps next. After each request, it marks the connection idle and releases the memory
// reserved for headers.
func releaseHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c := getConnection(r)
		defer func() {
			c.idleSince.Store(readClock())
			if c.headerBytes.Swap(0) > includedHeaderBytes {
				c.listener.resizeReservation(c, c.listener.connectionBytes)
			}
		}()
		next.ServeHTTP(w, r)
	})
}
