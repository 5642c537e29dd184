package httpapi

import (
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// limitUnsentBytes makes a write return as soon as the client has read about writeChunkBytes. Otherwise
// the kernel wakes the writer only once a third of a send buffer of several megabytes has drained, and a
// slow client would exceed writeChunkTimeout.
func limitUnsentBytes(conn net.Conn) {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(descriptor uintptr) { // without the option, only the slowest clients are affected
			_ = unix.SetsockoptInt(int(descriptor), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, writeChunkBytes)
		})
	}
}
