package testenv

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"testing"
)

// Ports are below the ephemeral ranges of Linux and macOS, so that no outgoing connection can take a
// stopped server's port before it restarts.
const firstPort, portCount = 12000, 18000

const loopback = "127.0.0.1"

// port is a reserved loopback TCP port. The reservation is a UDP socket on the same port number,
// which is visible to all processes and is released when its owner exits.
type port struct {
	number      string
	reservation net.PacketConn
}

func reservePort() (*port, error) {
	var err error
	for range 1000 {
		p := &port{number: strconv.Itoa(firstPort + rand.IntN(portCount))}
		if p.reservation, err = net.ListenPacket("udp", p.addr()); err != nil {
			continue
		}
		var probe net.Listener
		if probe, err = net.Listen("tcp", p.addr()); err == nil {
			return p, probe.Close()
		}
		p.release()
	}
	return nil, fmt.Errorf("finding a free port: %w", err)
}

func (p *port) addr() string { return net.JoinHostPort(loopback, p.number) }
func (p *port) release()     { p.reservation.Close() }

// FreeAddr returns an unused loopback address, which is reserved until the test ends.
func FreeAddr(t testing.TB) string {
	t.Helper()
	p := must(t, reservePort)
	t.Cleanup(p.release)
	return p.addr()
}

// ReserveAddr is like FreeAddr, but the reservation lasts until this process exits.
func ReserveAddr() (string, error) {
	p, err := reservePort()
	if err != nil {
		return "", err
	}
	reservedPorts.Store(p, nil)
	return p.addr(), nil
}

// reservedPorts keeps the garbage collector from closing the sockets of ReserveAddr.
var reservedPorts sync.Map
