package redisconn

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"
)

// maxRedirects bounds how often a call follows a slot that keeps moving.
const maxRedirects = 8

// ErrFailover means that a master was replaced. The new master may lack acknowledged writes.
var ErrFailover = errors.New("a Redis master was replaced")

// Session holds a pinned connection to each master, and never redials. If Redis loses a write that it
// acknowledged on the session, it therefore also loses every later write, including the checkpoint.
// After a connection error, all later calls to that node fail. It is safe for concurrent use.
type Session struct {
	Executor
	Pool       *Pool
	paired     bool
	downShards Topology // excluded shards; set before the first use

	mu     sync.Mutex
	closed bool
	nodes  map[string]*nodeConn
	shards Topology
	// redirectNodes are the targets of redirects that are not in shards, such as a new master that is
	// importing its first slot.
	redirectNodes []string
	owners        [SlotCount]*nodeConn
}

// OpenSession opens a session with one connection to each master.
func (p *Pool) OpenSession(ctx context.Context) (*Session, error) { return p.openSession(ctx, false) }

// OpenPairedSession opens a session for a checkpoint writer. It has two connections to each master, so
// that Redis can execute one pipeline while the replies to the other are in transit. It excludes the
// shards of a cluster that are down; see [ErrShardDown].
func (p *Pool) OpenPairedSession(ctx context.Context) (*Session, error) {
	session, err := p.openSession(ctx, true)
	if err != nil {
		return nil, err
	}
	if err := session.excludeDownShards(ctx); err != nil {
		session.Close()
		return nil, err
	}
	return session, nil
}

func (p *Pool) openSession(ctx context.Context, paired bool) (*Session, error) {
	session := &Session{Pool: p, paired: paired, nodes: map[string]*nodeConn{}}
	session.Executor = Executor{Namespace: p.Namespace, IsCluster: p.IsCluster, Send: session.send}
	shards, err := p.ReadTopology(ctx)
	if err == nil {
		err = session.applyTopology(shards)
	}
	if err != nil {
		session.Close()
		return nil, err
	}
	return session, nil
}

// Close ends the session, and any call that is waiting on it.
func (s *Session) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for _, node := range s.nodes {
		node.close()
	}
}

// RefreshTopology applies slot migrations, and returns ErrFailover after a failover. If the address of
// Redis leads to another process, it closes the connections, so that the next call fails. If the
// topology cannot be read, it keeps the current one.
func (s *Session) RefreshTopology(ctx context.Context) error {
	s.Pool.ProbeAddress(ctx)
	shards, err := s.Pool.ReadTopology(ctx)
	if err != nil {
		return nil //nolint:nilerr // see above
	}
	if err := s.applyTopology(shards); err != nil {
		return err
	}
	for _, addr := range s.listRedirectNodes() {
		o, err := s.readSlotOwnership(ctx, []string{addr})
		if err != nil {
			return err
		}
		if o.slotCount == 0 && !o.isImporting { // it will never be a shard
			return ErrFailover
		}
	}
	return nil
}

func (s *Session) listRedirectNodes() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.redirectNodes)
}

func (s *Session) applyTopology(shards Topology) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !shards.containsMasters(s.shards) {
		return ErrFailover
	}
	for _, shard := range shards {
		node, err := s.getNodeLocked(shard.Addr)
		if err != nil {
			return err
		}
		for _, r := range shard.Slots {
			for slot := r.First; slot <= r.Last; slot++ {
				s.owners[slot] = node
			}
		}
	}
	s.shards, s.redirectNodes = shards, slices.DeleteFunc(s.redirectNodes, shards.hasAddr)
	return nil
}

// GetTopology returns the masters as of the last refresh.
func (s *Session) GetTopology() Topology {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.shards
}

func (s *Session) getNode(addr string) (*nodeConn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.getNodeLocked(addr)
}

// getRedirectNode is getNode for the target of a redirect. It records an unknown addr in redirectNodes.
func (s *Session) getRedirectNode(addr string) (*nodeConn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.shards.hasAddr(addr) && !slices.Contains(s.redirectNodes, addr) {
		s.redirectNodes = append(s.redirectNodes, addr)
	}
	return s.getNodeLocked(addr)
}

// GetOwner returns the first connection to the master that serves slot.
func (s *Session) GetOwner(slot int) *redis.Client {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.owners[slot].Client
}

func (s *Session) getNodeLocked(addr string) (*nodeConn, error) {
	if s.closed {
		return nil, redis.ErrClosed
	}
	if s.nodes[addr] == nil {
		client, err := s.Pool.NewPinnedClient(addr, nil)
		var second *redis.Client
		if err == nil && s.paired {
			second, err = s.Pool.NewPinnedClient(addr, nil)
		}
		if err != nil {
			return nil, err
		}
		s.nodes[addr] = newNodeConn(client, second)
	}
	return s.nodes[addr], nil
}

// GetNodeExecutor returns an executor that sends every call to addr and follows no redirect.
func (s *Session) GetNodeExecutor(addr string) (Executor, error) {
	node, err := s.getNode(addr)
	return Executor{Namespace: s.Namespace, IsCluster: s.IsCluster, Send: node.send}, err
}

func (s *Session) send(ctx context.Context, calls []*Call) {
	queues := map[*nodeConn][]*Call{}
	s.mu.Lock()
	for _, c := range calls {
		queues[s.owners[c.Slot]] = append(queues[s.owners[c.Slot]], c)
	}
	s.mu.Unlock()
	for range maxRedirects {
		sendAll(ctx, queues)
		queues = s.collectRedirects(queues)
		if len(queues) == 0 {
			return
		}
	}
}

func sendAll(ctx context.Context, queues map[*nodeConn][]*Call) {
	var others sync.WaitGroup
	remaining := len(queues)
	for node, calls := range queues {
		remaining--
		if remaining == 0 {
			node.send(ctx, calls)
		} else {
			others.Go(func() { node.send(ctx, calls) })
		}
	}
	others.Wait()
}

// collectRedirects returns the calls that received MOVED or ASK, grouped by target node.
func (s *Session) collectRedirects(sent map[*nodeConn][]*Call) (queues map[*nodeConn][]*Call) {
	for _, calls := range sent {
		for _, c := range calls {
			addr, asking := ParseRedirect(c.Reply.Err())
			if addr == "" {
				continue
			}
			node, err := s.getRedirectNode(s.Pool.normalizeAddr(addr))
			if err != nil {
				c.Reply.SetErr(fmt.Errorf("following a slot to %s: %w", addr, err))
				continue
			}
			if queues == nil {
				queues = map[*nodeConn][]*Call{}
			}
			if asking {
				queues[node] = append(queues[node], &Call{Args: []any{"asking"}})
			}
			queues[node] = append(queues[node], c)
		}
	}
	return queues
}

// ParseRedirect returns the address in a MOVED or an ASK, or "".
func ParseRedirect(err error) (addr string, asking bool) {
	if err == nil {
		return "", false
	}
	if addr, ok := redis.IsMovedError(err); ok {
		return addr, false
	}
	return redis.IsAskError(err)
}
