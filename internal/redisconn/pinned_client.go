package redisconn

import (
	"context"
	"errors"
	"net"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

var errConnectionLost = errors.New("the connection to Redis was lost")

type connectHook = func(context.Context, *redis.Conn) error

// NewPinnedClient returns a client with one connection to addr. It never retries or redials, so all its
// replies come from one Redis process, in the order of the commands. onConnect may be nil.
func (p *Pool) NewPinnedClient(addr string, onConnect connectHook) (*redis.Client, error) {
	options := &redis.Options{
		Addr: addr, Protocol: 2, DisableIdentity: true,
		PoolSize: 1, MaxActiveConns: 1, PipelinePoolSize: -1, ConnMaxIdleTime: -1, PoolTimeout: 4 * IOTimeout,
		MaxRetries: -1, DialerRetries: 1, DialTimeout: dialTimeout, ReadTimeout: IOTimeout, WriteTimeout: IOTimeout,
		ReadBufferSize: 64 << 10, WriteBufferSize: 64 << 10,
		MaintNotificationsConfig: disableHandoffs(),
	}
	switch client := p.Client.(type) {
	case *redis.ClusterClient:
		o := client.Options()
		options.Dialer, options.TLSConfig, options.OnConnect = o.Dialer, o.TLSConfig, o.OnConnect
		options.Username, options.Password, options.CredentialsProvider = o.Username, o.Password, o.CredentialsProvider
		options.CredentialsProviderContext, options.StreamingCredentialsProvider = o.CredentialsProviderContext, o.StreamingCredentialsProvider
	case *redis.Client:
		o := client.Options()
		options.Network, options.DB, options.TLSConfig, options.OnConnect = o.Network, o.DB, o.TLSConfig, o.OnConnect
		options.Username, options.Password, options.CredentialsProvider = o.Username, o.Password, o.CredentialsProvider
		options.CredentialsProviderContext, options.StreamingCredentialsProvider = o.CredentialsProviderContext, o.StreamingCredentialsProvider
		if addr == "" {
			options.Addr, options.Dialer = o.Addr, o.Dialer
		}
	default:
		return nil, newUnsupportedError(p.Client)
	}
	options.OnConnect = chainConnectHooks(options.OnConnect, onConnect)
	dial := options.Dialer
	if dial == nil {
		dial = redis.NewDialer(options)
	}
	var dialed atomic.Bool
	options.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if dialed.Swap(true) {
			return nil, errConnectionLost
		}
		return dial(ctx, network, addr)
	}
	return p.tracker.trackClient(redis.NewClient(options)), nil
}

// chainConnectHooks runs the hooks that are not nil, until one fails.
func chainConnectHooks(hooks ...connectHook) connectHook {
	return func(ctx context.Context, conn *redis.Conn) (err error) {
		for _, hook := range hooks {
			if hook != nil && err == nil {
				err = hook(ctx, conn)
			}
		}
		return err
	}
}
