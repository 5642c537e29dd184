package redisconn

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

// Shard is a master, and the slots that it serves.
type Shard struct {
	Addr  string // empty for the address of the pool's client
	Slots []SlotRange
}

// SlotRange is an inclusive range of slots.
type SlotRange struct{ First, Last int }

// Topology is the masters, in the order of their first slots.
type Topology []Shard

var allSlots = []SlotRange{{0, SlotCount - 1}}

// Digest identifies the assignment of slots to shards. It omits addresses, so a failover does not
// change it.
func (t Topology) Digest() string {
	sum := sha256.New()
	for _, s := range t {
		fmt.Fprint(sum, s.Slots)
	}
	return fmt.Sprintf("%x", sum.Sum(nil)[:8])
}

// A cluster that shows one master may hide its shards behind that address, as
// ElastiCache Serverless does, and each of them can lose writes alone. Its state is
// kept in hiddenShardCount slots, a prime number apart so that they fall on
// different shards whether those divide the slots by range or by remainder.
const hiddenShardCount, hiddenShardStride = 16, 1021

// GetStateShards returns the slot ranges that each hold a checkpoint and a heartbeat.
func (p *Pool) GetStateShards(masters Topology) Topology {
	if !p.IsCluster || len(masters) > 1 {
		return masters
	}
	shards := make(Topology, hiddenShardCount)
	for i := range shards {
		shards[i] = Shard{masters[0].Addr, []SlotRange{{i * hiddenShardStride, (i+1)*hiddenShardStride - 1}}}
	}
	shards[hiddenShardCount-1].Slots[0].Last = SlotCount - 1
	return shards
}

func (t Topology) hasAddr(addr string) bool {
	return slices.ContainsFunc(t, func(s Shard) bool { return s.Addr == addr })
}

func (t Topology) countSlots() (count int) {
	for _, s := range t {
		for _, r := range s.Slots {
			count += r.Last - r.First + 1
		}
	}
	return count
}

func (t Topology) listAddrs() []string {
	addrs := make([]string, len(t))
	for i, s := range t {
		addrs[i] = s.Addr
	}
	return addrs
}

// containsMasters reports whether every master of old is still a master.
func (t Topology) containsMasters(old Topology) bool {
	return !slices.ContainsFunc(old, func(s Shard) bool { return !t.hasAddr(s.Addr) })
}

// GetShardIndex returns the index of key's shard in the topology last passed to RecordMasters. It does
// no I/O.
func (p *Pool) GetShardIndex(key string) int {
	masters := p.tracker.masters.Load()
	if masters == nil {
		return 0
	}
	slot := GetSlot(key)
	return max(slices.IndexFunc(*masters, func(p Shard) bool {
		i, _ := slices.BinarySearchFunc(p.Slots, slot, func(r SlotRange, slot int) int { return cmp.Compare(r.Last, slot) })
		return i < len(p.Slots) && p.Slots[i].First <= slot
	}), 0)
}

// ReadTopology queries the cluster or the sentinels for the current masters.
func (p *Pool) ReadTopology(ctx context.Context) (Topology, error) {
	cluster, ok := p.Client.(*redis.ClusterClient)
	if !ok {
		addr, err := p.sentinels.findMaster(ctx)
		return Topology{{addr, allSlots}}, err
	}
	ranges, err := cluster.ClusterSlots(ctx).Result() //nolint:staticcheck // every version answers it, with the address that clients use
	if err != nil {
		return nil, fmt.Errorf("reading the cluster's slots: %w", err)
	}
	slices.SortFunc(ranges, func(a, b redis.ClusterSlot) int { return cmp.Compare(a.Start, b.Start) })
	var t Topology
	for _, r := range ranges {
		addr := p.normalizeAddr(r.Nodes[0].Addr)
		i := slices.IndexFunc(t, func(p Shard) bool { return p.Addr == addr })
		if i < 0 {
			i, t = len(t), append(t, Shard{Addr: addr})
		}
		t[i].Slots = append(t[i].Slots, SlotRange{r.Start, r.End})
	}
	if served := t.countSlots(); served != SlotCount {
		return nil, fmt.Errorf("the cluster serves %d of its %d slots", served, SlotCount)
	}
	return t, nil
}

// normalizeAddr converts a node's announced address to one that can be dialled. A redirect writes IPv6
// without brackets. The host is empty if the node has no peers or is set to unknown-endpoint, and a
// loopback host is unreachable from another machine. As in go-redis, the seed's host replaces both.
func (p *Pool) normalizeAddr(addr string) string {
	cluster, ok := p.Client.(*redis.ClusterClient)
	colon := strings.LastIndexByte(addr, ':')
	if !ok || colon < 0 {
		return addr
	}
	host := strings.Trim(addr[:colon], "[]")
	if seeds := cluster.Options().Addrs; len(seeds) > 0 {
		if seed, _, _ := net.SplitHostPort(seeds[0]); host == "" || isLoopback(host) && !isLoopback(seed) {
			host = seed
		}
	}
	return net.JoinHostPort(host, addr[colon+1:])
}

func isLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

// ListMasters returns, sorted, every node that can hold keys. That includes a master
// with no slots, since it is given its first slot's keys before the slot.
func (p *Pool) ListMasters(ctx context.Context) ([]string, error) {
	shards, err := p.ReadTopology(ctx)
	addrs := shards.listAddrs()
	cluster, ok := p.Client.(*redis.ClusterClient)
	if !ok || err != nil {
		return addrs, err
	}
	all, err := cluster.ClusterShards(ctx).Result()
	if err != nil && !IsServerError(err) { // a hosted Redis may lack the command
		return nil, fmt.Errorf("reading the cluster's shards: %w", err)
	}
	for _, shard := range all {
		for _, node := range shard.Nodes {
			if len(shard.Slots) > 0 || node.Role != "master" || node.Health != "online" {
				continue
			}
			if cluster.Options().TLSConfig != nil {
				node.Port = cmp.Or(node.TLSPort, node.Port)
			}
			addrs = append(addrs, p.normalizeAddr(fmt.Sprint(node.Endpoint, ":", node.Port)))
		}
	}
	slices.Sort(addrs)
	return slices.Compact(addrs), nil
}

// ForEachMaster calls visit with the client of each master, never concurrently.
func (p *Pool) ForEachMaster(ctx context.Context, visit func(*redis.Client) error) error {
	switch client := p.Client.(type) {
	case *redis.ClusterClient:
		var mu sync.Mutex
		return client.ForEachMaster(ctx, func(_ context.Context, node *redis.Client) error {
			mu.Lock()
			defer mu.Unlock()
			return visit(node)
		})
	case *redis.Client:
		return visit(client)
	}
	return newUnsupportedError(p.Client)
}

func newUnsupportedError(client redis.UniversalClient) error {
	return fmt.Errorf("a %T is not supported: use a go-redis Client or ClusterClient", client)
}

// ShardKey returns the key of the named per-shard state. It hashes to the first slot of shard.
func (p *Pool) ShardKey(name string, shard Shard) string {
	if !p.IsCluster {
		return p.StateKey(name)
	}
	return p.StateKey(name) + ":{" + GetSlotTag(shard.Slots[0].First) + "}"
}
