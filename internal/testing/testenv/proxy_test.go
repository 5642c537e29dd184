package testenv

import (
	"bufio"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// rawClient sends Redis inline commands, without the retries of a client library.
type rawClient struct {
	net.Conn
	t       *testing.T
	replies *bufio.Reader
}

func dialRaw(t *testing.T, addr string) *rawClient {
	conn, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return &rawClient{Conn: conn, t: t, replies: bufio.NewReader(conn)}
}

func (client *rawClient) send(text string) *rawClient {
	_, err := io.WriteString(client, text)
	require.NoError(client.t, err)
	return client
}

func (client *rawClient) readReply(timeout time.Duration) (string, error) {
	require.NoError(client.t, client.SetReadDeadline(time.Now().Add(timeout)))
	line, err := client.replies.ReadString('\n')
	return strings.TrimSpace(line), err
}

func (client *rawClient) expectReply(expected string) {
	client.t.Helper()
	reply, err := client.readReply(waitTimeout)
	require.NoError(client.t, err)
	require.Equal(client.t, expected, reply)
}

func (client *rawClient) expectNoReply() {
	client.t.Helper()
	_, err := client.readReply(100 * time.Millisecond)
	require.ErrorIs(client.t, err, os.ErrDeadlineExceeded)
}

func (client *rawClient) expectEOF() {
	client.t.Helper()
	_, err := client.readReply(waitTimeout)
	require.ErrorIs(client.t, err, io.EOF)
}

func TestPausedServerRepliesOnResume(t *testing.T) {
	r := NewRedis(t, RedisOptions{})
	r.Pause()
	client := dialRaw(t, r.Addr).send("PING\n")
	client.expectNoReply()
	r.Resume()
	client.expectReply("+PONG")
}

func TestProxyStallsDelaysAndRetargets(t *testing.T) {
	first, second := NewRedis(t, RedisOptions{}), NewRedis(t, RedisOptions{})
	p := NewProxy(t, first.Addr)
	client := dialRaw(t, p.Addr)
	client.send("INCR n\n").expectReply(":1")

	p.Stall()
	client.send("INCR n\n").expectNoReply()
	p.Resume()
	client.expectReply(":2")

	p.Delay(time.Hour)
	client.send("INCR n\n").expectNoReply()
	p.Retarget(second.Addr)
	p.CloseConnections()
	p.Delay(0)
	_, err := client.readReply(waitTimeout) // a connection reset if the request was still unread
	require.Error(t, err)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	dialRaw(t, p.Addr).send("INCR n\n").expectReply(":1")
}

func TestProxyDropsOneReply(t *testing.T) {
	p := NewProxy(t, NewRedis(t, RedisOptions{}).Addr)
	client := dialRaw(t, p.Addr)
	client.send("INCR n\n").expectReply(":1")

	dropped := p.DropReplyTo("INCR")
	client.send("PING\nIN").expectReply("+PONG")
	client.send("CR n\n").expectEOF()
	<-dropped
	dialRaw(t, p.Addr).send("INCR n\n").expectReply(":3")
}
