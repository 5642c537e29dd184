package redisconn

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzClusterNodes(f *testing.F) {
	f.Add("a 127.0.0.1:1@2 myself,master - 0 0 1 connected 0-5 7 [8->-b] [9-<-b]\nb 127.0.0.1:3@4 master - 0 0 2 connected 8\n")
	f.Fuzz(func(t *testing.T, listing string) {
		var o slotOwnership
		o.parseClusterNodes(listing)
		require.LessOrEqual(t, len(o.claims)+len(o.migrationTargets), len(listing))
	})
}
