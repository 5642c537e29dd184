package broker

import (
	"cmp"
	"maps"
	"slices"

	"github.com/segmentio/kafka-go"
)

// balancer assigns partitions round-robin across all topics, like the Java client. kafka-go's balancer restarts at
// each topic, so one member would get every single-partition topic, which is Debezium's default.
type balancer struct {
	kafka.RoundRobinGroupBalancer
	// partitionCounts holds this member's count for each topic. If the coordinator's metadata lacks the newest topic,
	// it lists no partitions for any topic, and no later rebalance would correct the assignment.
	partitionCounts map[string]int
}

// AssignGroups implements kafka.GroupBalancer.
func (b balancer) AssignGroups(members []kafka.GroupMember, listed []kafka.Partition) kafka.GroupMemberAssignments {
	partitionCounts := maps.Clone(b.partitionCounts)
	for _, partition := range listed {
		partitionCounts[partition.Topic] = max(partitionCounts[partition.Topic], partition.ID+1)
	}
	assigned, assignedCounts := kafka.GroupMemberAssignments{}, map[string]int{}
	for _, member := range members {
		assigned[member.ID] = map[string][]int{}
	}
	for _, topic := range slices.Sorted(maps.Keys(partitionCounts)) {
		subscribers := slices.DeleteFunc(slices.Clone(members), func(m kafka.GroupMember) bool { return !slices.Contains(m.Topics, topic) })
		for partition := 0; partition < partitionCounts[topic] && len(subscribers) > 0; partition++ {
			id := slices.MinFunc(subscribers, func(a, b kafka.GroupMember) int {
				return cmp.Or(cmp.Compare(assignedCounts[a.ID], assignedCounts[b.ID]), cmp.Compare(a.ID, b.ID))
			}).ID
			assigned[id][topic] = append(assigned[id][topic], partition)
			assignedCounts[id]++
		}
	}
	return assigned
}
