package redisconn

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// ScanCount is the COUNT of each SCAN: about how many keys Redis examines for one call of a Visitor.
const ScanCount = 1000

// ErrResharded means that a scan may have missed keys that changed shards.
var ErrResharded = errors.New("a cluster slot moved during the scan")

// Visitor receives the keys of one SCAN reply. keys may be empty.
type Visitor func(keys []string) error

// Scan visits the keys that match each glob in turn, on every master. A key may be visited more than
// once.
func (s *Session) Scan(ctx context.Context, visit Visitor, globs ...string) error {
	if err := s.RefreshTopology(ctx); err != nil {
		return err
	}
	masters := slices.DeleteFunc(s.GetTopology().listAddrs(), s.downShards.hasAddr)
	before, err := s.readSlotOwnership(ctx, masters)
	if err != nil {
		return err
	}
	for _, glob := range globs {
		if err := s.scanNodes(ctx, masters, glob, visit); err != nil {
			return err
		}
		// A key of a migrating slot may have left its source before the source
		// was scanned, and reached its target after the target was.
		current, err := s.readSlotOwnership(ctx, masters)
		if err != nil {
			return err
		}
		if err := s.scanNodes(ctx, current.migrationTargets, glob, visit); err != nil {
			return err
		}
		if !slices.Equal(before.claims, current.claims) || current.slotCount+s.downShards.countSlots() != SlotCount {
			return ErrResharded
		}
	}
	return nil
}

func (s *Session) scanNodes(ctx context.Context, addrs []string, glob string, visit Visitor) error {
	for _, addr := range addrs {
		node, err := s.getNode(s.Pool.normalizeAddr(addr))
		if err != nil {
			return err
		}
		for cursor, more := uint64(0), true; more; more = cursor != 0 {
			var names []string
			if names, cursor, err = node.Scan(ctx, cursor, glob, ScanCount).Result(); err != nil {
				return fmt.Errorf("scanning Redis: %w", err)
			}
			if err := visit(names); err != nil {
				return err
			}
		}
	}
	return nil
}

// slotOwnership is the slot assignment that the masters report for themselves.
type slotOwnership struct {
	claims           []string // epochs and slot ranges
	slotCount        int
	migrationTargets []string // the addresses that slots are migrating to
	isImporting      bool
}

func (s *Session) readSlotOwnership(ctx context.Context, masters []string) (o slotOwnership, err error) {
	if !s.IsCluster {
		return slotOwnership{slotCount: SlotCount}, nil
	}
	for _, addr := range masters {
		node, err := s.getNode(addr)
		if err != nil {
			return o, err
		}
		listing, err := node.ClusterNodes(ctx).Result()
		if err != nil {
			return o, fmt.Errorf("reading the slots of %s: %w", addr, err)
		}
		o.parseClusterNodes(listing)
	}
	return o, nil
}

// parseClusterNodes adds one node's CLUSTER NODES reply to o. Each line has the form "id host:port@bus
// flags master ping pong epoch link slots...".
func (o *slotOwnership) parseClusterNodes(listing string) {
	addrs := map[string]string{}
	var ownSlots []string
	for line := range strings.Lines(listing) {
		if fields := strings.Fields(line); len(fields) >= 8 {
			addrs[fields[0]], _, _ = strings.Cut(fields[1], "@")
			if strings.Contains(fields[2], "myself") {
				o.claims, ownSlots = append(o.claims, "epoch "+fields[6]), fields[8:]
			}
		}
	}
	for _, slots := range ownSlots {
		if _, target, ok := strings.Cut(strings.TrimSuffix(slots, "]"), "->-"); ok {
			if !slices.Contains(o.migrationTargets, addrs[target]) {
				o.migrationTargets = append(o.migrationTargets, addrs[target])
			}
		} else if slots[0] == '[' {
			o.isImporting = true
		} else {
			from, to, _ := strings.Cut(slots, "-")
			first, _ := strconv.Atoi(from)
			last, _ := strconv.Atoi(to)
			o.claims, o.slotCount = append(o.claims, slots), o.slotCount+max(last-first, 0)+1
		}
	}
}
