package redisconn

import (
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
)

func TestNormalizeAddr(t *testing.T) {
	t.Parallel()
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{"seed.invalid:6379"}})
	defer client.Close()
	for addr, expected := range map[string]string{
		"10.0.0.2:1": "10.0.0.2:1", "fd00::2:1": "[fd00::2]:1", "[fd00::2]:1": "[fd00::2]:1", ":1": "seed.invalid:1", "127.0.0.1:1": "seed.invalid:1",
	} {
		assert.Equal(t, expected, Wrap(client, "default").normalizeAddr(addr))
	}
}
