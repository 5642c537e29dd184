// Package redisconn owns the connections to Redis: the pool, pinned sessions, cluster routing
// and the detection of failovers. It runs commands and scripts, and knows nothing of their meaning.
package redisconn

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/freshet-cache/freshet/internal/config"
)

const (
	dialTimeout = 2 * time.Second
	IOTimeout   = 5 * time.Second
)

// Pool is a Redis deployment, reached through a connection pool.
type Pool struct {
	Executor
	Client    redis.UniversalClient
	sentinels *sentinels // nil unless redis.sentinel is configured
	tracker   serverTracker
}

// Open prepares a pool for the configured Redis. It does no I/O.
func Open(settings config.Redis, namespace string) (*Pool, error) {
	tlsConfig, err := settings.TLS.ClientConfig()
	if err != nil {
		return nil, err
	}
	p := &Pool{}
	if c := settings.Cluster; c != nil {
		return p.openCluster(&redis.ClusterOptions{Addrs: c.Addresses, Username: c.Username, Password: c.Password, TLSConfig: tlsConfig}, namespace), nil
	}
	if c := settings.Sentinel; c != nil {
		options := &redis.FailoverOptions{
			MasterName: c.Master, SentinelAddrs: c.Addresses, SentinelPassword: c.SentinelPassword,
			Username: c.Username, Password: c.Password, DB: c.DB, TLSConfig: tlsConfig, OnConnect: p.tracker.checkRunID,
			DialTimeout: dialTimeout, DialerRetries: 1, ContextTimeoutEnabled: true,
		}
		p.sentinels = newSentinels(options)
		return p.setClient(p.tracker.trackClient(redis.NewFailoverClient(options)), namespace), nil
	}
	options, err := redis.ParseURL(settings.URL)
	if err != nil { // err may contain the password
		return nil, errors.New("redis.url is not a URL; write it as redis://user:password@host:6379/0")
	}
	if tlsConfig != nil {
		options.TLSConfig = tlsConfig
	}
	return p.openStandalone(options, namespace), nil
}

// OpenLike prepares a pool with the address, dialer, credentials and pool size of client. It cannot
// share the connections of client, because their run IDs are unknown.
func OpenLike(client redis.UniversalClient, namespace string) (*Pool, error) {
	p := &Pool{}
	switch client := client.(type) {
	case *redis.Client:
		o := client.Options()
		return p.openStandalone(&redis.Options{
			Network: o.Network, Addr: o.Addr, DB: o.DB, Dialer: o.Dialer, TLSConfig: o.TLSConfig, OnConnect: o.OnConnect,
			Username: o.Username, Password: o.Password, AuthEmptyPassword: o.AuthEmptyPassword, CredentialsProvider: o.CredentialsProvider,
			CredentialsProviderContext: o.CredentialsProviderContext, StreamingCredentialsProvider: o.StreamingCredentialsProvider,
			ClientName: o.ClientName, Protocol: o.Protocol, DisableIdentity: o.DisableIdentity, OTelRecorder: o.OTelRecorder,
			PoolSize: o.PoolSize, MaxActiveConns: o.MaxActiveConns, ConnMaxIdleTime: o.ConnMaxIdleTime, ConnMaxLifetime: o.ConnMaxLifetime,
		}, namespace), nil
	case *redis.ClusterClient:
		o := client.Options()
		return p.openCluster(&redis.ClusterOptions{
			Addrs: o.Addrs, ClusterSlots: o.ClusterSlots, NewClient: o.NewClient, Dialer: o.Dialer, TLSConfig: o.TLSConfig, OnConnect: o.OnConnect,
			Username: o.Username, Password: o.Password, AuthEmptyPassword: o.AuthEmptyPassword, CredentialsProvider: o.CredentialsProvider,
			CredentialsProviderContext: o.CredentialsProviderContext, StreamingCredentialsProvider: o.StreamingCredentialsProvider,
			ClientName: o.ClientName, Protocol: o.Protocol, DisableIdentity: o.DisableIdentity, OTelRecorder: o.OTelRecorder,
			PoolSize: o.PoolSize, MaxActiveConns: o.MaxActiveConns, ConnMaxIdleTime: o.ConnMaxIdleTime, ConnMaxLifetime: o.ConnMaxLifetime,
		}, namespace), nil
	}
	return nil, newUnsupportedError(client)
}

func (p *Pool) openStandalone(o *redis.Options, namespace string) *Pool {
	o.DialTimeout, o.DialerRetries, o.OnConnect = dialTimeout, 1, chainConnectHooks(o.OnConnect, p.tracker.checkRunID)
	o.ContextTimeoutEnabled, o.MaintNotificationsConfig = true, disableHandoffs()
	return p.setClient(p.tracker.trackClient(redis.NewClient(o)), namespace)
}

func (p *Pool) openCluster(o *redis.ClusterOptions, namespace string) *Pool {
	o.DialTimeout, o.DialerRetries, o.OnConnect = dialTimeout, 1, chainConnectHooks(o.OnConnect, p.tracker.checkRunID)
	o.ContextTimeoutEnabled, o.MaintNotificationsConfig = true, disableHandoffs()
	cluster := redis.NewClusterClient(o)
	cluster.OnNewNode(func(node *redis.Client) { p.tracker.trackClient(node).AddHook(&promotionHook{tracker: &p.tracker}) })
	return p.setClient(cluster, namespace)
}

// disableHandoffs keeps go-redis from moving a connection to another server.
func disableHandoffs() *maintnotifications.Config {
	return &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
}

// Wrap returns a pool that uses the connections of client, and so cannot detect a replaced server. It
// is for tests and benchmarks.
func Wrap(client redis.UniversalClient, namespace string) *Pool {
	return new(Pool).setClient(client, namespace)
}

func (p *Pool) setClient(client redis.UniversalClient, namespace string) *Pool {
	_, cluster := client.(*redis.ClusterClient)
	p.Client, p.Executor = client, Executor{Namespace: namespace, IsCluster: cluster, Send: p.send}
	return p
}

// Close closes the pool.
func (p *Pool) Close() error {
	p.sentinels.close()
	return p.Client.Close()
}

func (p *Pool) send(ctx context.Context, calls []*Call) {
	if len(calls) == 1 {
		_ = p.Client.Process(ctx, calls[0].newReply(ctx)) // the call keeps its error
		return
	}
	SendPipeline(ctx, p.Client.Pipeline(), calls)
}
