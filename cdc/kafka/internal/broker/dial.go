package broker

import (
	"bufio"
	"context"
	"net"
)

// readBufferBytes is the buffer below kafka-go's own, which has 4 KB. With that alone,
// a backlog costs a system call for every few messages.
const readBufferBytes = 128 << 10

type bufferedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c bufferedConn) Read(buffer []byte) (int, error) { return c.reader.Read(buffer) }

func dialBuffered(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return bufferedConn{conn, bufio.NewReaderSize(conn, readBufferBytes)}, nil
}
