package testenv

// AddMaster starts a node with no slots, and returns once it has joined.
func (c *Cluster) AddMaster(options RedisOptions) (*Redis, error) {
	node, err := startRedis(options, formatClusterSettings)
	if err != nil {
		return nil, err
	}
	first := c.Nodes[0]
	c.Nodes = append(c.Nodes, node)
	if err := node.runCommand("CLUSTER", "MEET", loopback, first.ports[0].number, first.ports[1].number); err != nil {
		return nil, err
	}
	return node, c.WaitUntilStable()
}
