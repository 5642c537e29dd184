package redisconn

import (
	"github.com/redis/go-redis/v9"
)

// GetSecondConn returns the second connection of the pair to addr.
func (s *Session) GetSecondConn(addr string) *redis.Client { return s.nodes[addr].second }
