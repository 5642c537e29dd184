package cache_test

import (
	"bufio"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestDelayedLeaseRenewalStoresNothing(t *testing.T) {
	t.Parallel()
	d := newDeployment(t, fixture.Options{Config: buildConfig(""), MySQLYAML: longQueryTimeout + "\n  max_connections: 1"})
	var (
		ctx    = t.Context()
		silent atomic.Bool
		first  atomic.Pointer[string] // of the scripts that timed out
	)
	client, _ := d.openIntercepted(func(request string) error {
		if !silent.Load() || !containsArgument(request, "freshet:l{own:1}") {
			return nil
		}
		first.CompareAndSwap(nil, &request)
		return os.ErrDeadlineExceeded
	})
	own, ahead, loader := requireCache[string](t, client, "own"), newBlockingLoader("ahead"), newBlockingLoader("old")
	go own.Fetch(ctx, ahead.load, 2) //nolint:errcheck // it only occupies the single load slot
	<-ahead.called
	queued := startFetch(ctx, own, loader.load)
	testenv.WaitUntil(t, "the lease", func() bool { return len(d.FilterCachedKeys("freshet:l{own:1}")) == 1 })
	time.Sleep(time.Second) // long enough in the queue to renew it
	silent.Store(true)
	close(ahead.resume)
	<-loader.called

	require.NoError(t, d.Store.Keys.Evict(ctx, []string{"own:1"}))
	conn, err := net.Dial("tcp", d.RedisServer.Addr)
	require.NoError(t, err)
	defer conn.Close()
	_, err = conn.Write([]byte(*first.Load()))
	require.NoError(t, err)
	reply, _ := bufio.NewReader(conn).ReadString('\n')
	require.Equal(t, "$1\r\n", reply, "the answer for one key")
	silent.Store(false)
	close(loader.resume)
	require.NoError(t, (<-queued).err)
	assert.Empty(t, d.FilterCachedKeys("own:1"))
}
