package testenv

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// Migration is a slot migration in progress between two masters. Until it finishes, From replies ASK
// for keys that it does not hold, and TRYAGAIN if it holds only some of a command's keys.
type Migration struct {
	Slot     int
	From, To *Redis

	cluster *Cluster
}

// Owner returns the master that owns key's slot, or nil if that master is down.
func (c *Cluster) Owner(key string) *Redis {
	return findServer(c.Masters(), func(master *Redis) bool {
		slots, err := master.listSlots()
		return err == nil && slices.Contains(slots, master.readKeySlot(key))
	})
}

// BeginMigration starts to migrate key's slot to another master. It moves no keys.
func (c *Cluster) BeginMigration(key string, to *Redis) (*Migration, error) {
	from := c.Owner(key)
	if from == nil {
		return nil, fmt.Errorf("no running master owns %q", key)
	}
	m := &Migration{Slot: from.readKeySlot(key), From: from, To: to, cluster: c}
	return m, m.begin()
}

// MoveSlots migrates the n lowest slots of one master, with their keys, to another.
func (c *Cluster) MoveSlots(from, to *Redis, n int) error {
	slots, err := from.listSlots()
	if err != nil {
		return err
	}
	if n > len(slots) {
		return fmt.Errorf("cannot move %d slots: %s has %d", n, from.Addr, len(slots))
	}
	for _, slot := range slots[:n] {
		m := &Migration{Slot: slot, From: from, To: to, cluster: c}
		if err := m.begin(); err != nil {
			return err
		}
		if err := m.transferSlot(); err != nil {
			return err
		}
	}
	return c.WaitUntilStable()
}

func (m *Migration) begin() error {
	if err := m.To.runCommand("CLUSTER", "SETSLOT", m.Slot, "IMPORTING", m.From.readNodeID()); err != nil {
		return err
	}
	return m.From.runCommand("CLUSTER", "SETSLOT", m.Slot, "MIGRATING", m.To.readNodeID())
}

// Move migrates the given keys of the slot.
func (m *Migration) Move(keys ...string) error {
	command := []any{"MIGRATE", loopback, m.To.ports[0].number, "", 0, waitTimeout.Milliseconds(), "REPLACE", "AUTH2", adminUser, adminPassword, "KEYS"}
	for _, key := range keys {
		command = append(command, key)
	}
	return m.From.runCommand(command...)
}

// Finish moves the remaining keys, and gives the slot to its new owner.
func (m *Migration) Finish() error {
	if err := m.transferSlot(); err != nil {
		return err
	}
	return m.cluster.WaitUntilStable()
}

func (m *Migration) transferSlot() error {
	for {
		keys, err := m.From.client.ClusterGetKeysInSlot(context.Background(), m.Slot, 1000).Result()
		if err != nil {
			return err
		}
		if len(keys) == 0 {
			break
		}
		if err := m.Move(keys...); err != nil {
			return err
		}
	}
	// Update the new owner first. Otherwise the two nodes would redirect clients to each other.
	assign := []any{"CLUSTER", "SETSLOT", m.Slot, "NODE", m.To.readNodeID()}
	return errors.Join(m.To.runCommand(assign...), m.From.runCommand(assign...))
}

func (r *Redis) readKeySlot(key string) int {
	return int(r.client.ClusterKeySlot(context.Background(), key).Val())
}

// listSlots returns the slots that this node owns, in ascending order.
func (r *Redis) listSlots() ([]int, error) {
	ranges, err := r.client.ClusterSlots(context.Background()).Result() //nolint:staticcheck // unlike CLUSTER SHARDS, it has the same reply on every flavor
	id := r.readNodeID()
	var slots []int
	for _, span := range ranges {
		for slot := span.Start; slot <= span.End && span.Nodes[0].ID == id; slot++ {
			slots = append(slots, slot)
		}
	}
	slices.Sort(slots)
	return slots, err
}
