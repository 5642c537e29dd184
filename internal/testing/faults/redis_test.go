package faults

import (
	"context"
	"net"
	"regexp"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/diagnostics"
	"github.com/freshet-cache/freshet/internal/store"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/internal/worker"
)

const aclUser, aclPassword = "worker", "worker-secret"

// redisServers is a Redis deployment of any topology. Faults are injected into the master that owns targetKey.
type redisServers struct {
	client  redis.UniversalClient // has all permissions
	yaml    string
	nodes   []*testenv.Redis
	masters func() []*testenv.Redis
	target  *testenv.Redis

	targetReplica *testenv.Redis // the replica of target
	failover      func() error
	proxy         *testenv.Proxy
	cluster       *testenv.Cluster
}

const targetKey = "user:1"

var topologies = map[string]func(*deployment, testenv.RedisOptions) *redisServers{
	"standalone": startStandalone,
	// A master and a replica behind one address, as managed services have.
	"endpoint": func(d *deployment, o testenv.RedisOptions) *redisServers {
		s := startStandalone(d, o)
		s.targetReplica, s.proxy = testenv.NewRedis(d.t, o), testenv.NewProxy(d.t, s.target.Addr)
		s.yaml = strings.Replace(s.yaml, s.target.Addr, s.proxy.Addr, 1)
		follow := func(replica, master *testenv.Redis) {
			host, port, _ := net.SplitHostPort(master.Addr)
			d.runRedisCommand(replica, "REPLICAOF", host, port)
		}
		follow(s.targetReplica, s.target)
		s.failover = func() error { // open connections stay with the old master
			d.runRedisCommand(s.targetReplica, "REPLICAOF", "NO", "ONE")
			follow(s.target, s.targetReplica)
			s.proxy.Retarget(s.targetReplica.Addr)
			d.Redis, d.Store = s.targetReplica.Client(), store.Wrap(s.targetReplica.Client(), "default")
			return nil
		}
		return s
	},
	"sentinel": func(d *deployment, o testenv.RedisOptions) *redisServers {
		s := testenv.NewSentinel(d.t, testenv.SentinelOptions{Flavor: o.Flavor, TLS: o.TLS, Args: o.Args})
		return &redisServers{
			client: s.Client(), yaml: s.YAML(), nodes: s.Nodes, target: s.Master(), targetReplica: s.Replica(), failover: s.Failover,
			masters: func() []*testenv.Redis { return []*testenv.Redis{s.Master()} },
		}
	},
	"cluster":            func(d *deployment, o testenv.RedisOptions) *redisServers { return startCluster(d, o, 0) },
	"replicated-cluster": func(d *deployment, o testenv.RedisOptions) *redisServers { return startCluster(d, o, 1) },
}

func startStandalone(d *deployment, o testenv.RedisOptions) *redisServers {
	r := testenv.NewRedis(d.t, o)
	s := &redisServers{client: r.Client(), yaml: r.YAML(), nodes: []*testenv.Redis{r}, target: r}
	s.masters = func() []*testenv.Redis { return []*testenv.Redis{s.target} }
	return s
}

func startCluster(d *deployment, o testenv.RedisOptions, replicas int) *redisServers {
	c := testenv.NewCluster(d.t, testenv.ClusterOptions{Flavor: o.Flavor, TLS: o.TLS, Args: o.Args, Replicas: replicas})
	s := &redisServers{client: c.Client(), yaml: c.YAML(), nodes: c.Nodes, masters: c.Masters, target: c.Owner(targetKey), cluster: c}
	s.targetReplica, s.failover = c.ReplicaOf(s.target), func() error { return c.Failover(s.target) }
	return s
}

func (d *deployment) startRedis() {
	options := testenv.RedisOptions{Flavor: d.testRun.redis, TLS: d.testRun.hasOption("redis-tls")}
	if d.testRun.hasOption("acl") {
		options.Args = []string{"--user", "default", "off", "--user", aclUser, "on", ">" + aclPassword}
	}
	d.redis = topologies[d.testRun.topology](d, options)
	if d.testRun.hasOption("acl") {
		login := "    username: " + aclUser + "\n    password: " + aclPassword + "\n"
		d.redis.yaml = strings.NewReplacer(
			"://", "://"+aclUser+":"+aclPassword+"@", "cluster:\n", "cluster:\n"+login, "sentinel:\n", "sentinel:\n"+login,
		).Replace(d.redis.yaml)
	}
}

var redisSteps = steps{
	// Run a command on every master, or on the target master.
	"redis": func(d *deployment, command string) {
		for _, master := range d.redis.masters() {
			d.runRedisCommand(master, d.splitWords(command)...)
		}
	},
	"master-command": func(d *deployment, command string) { d.runRedisCommand(d.redis.target, d.splitWords(command)...) },
	// Takes stop, kill, start, pause or resume.
	"master": func(d *deployment, action string) { d.controlServer(d.redis.target, action) },
	// Waits until the target's replica has caught up, and then stops its replication.
	"detach-replica": (*deployment).detachReplica,
	"fail-over": func(d *deployment, _ string) {
		d.requireNoError(d.redis.failover())
		d.redis.target, d.redis.targetReplica = d.redis.targetReplica, d.redis.target
	},
	// Writes N keys of 1 kB, which must make Redis evict some.
	"fill-memory": (*deployment).fillMemory,

	// Takes stall, resume or disconnect.
	"endpoint": func(d *deployment, action string) { controlProxy(d.redis.proxy, action) },
	// Closes the connection, instead of replying, on the next request that contains the text.
	"drop-reply": func(d *deployment, text string) { d.replyDropped = d.redis.proxy.DropReplyTo(text) },
	"wait-reply-dropped": func(d *deployment, _ string) {
		d.waitUntil("the reply to be dropped", func() bool { return isClosed(d.replyDropped) })
	},

	// Moves N slots from the master to another.
	"reshard": func(d *deployment, slots string) {
		d.requireNoError(d.redis.cluster.MoveSlots(d.redis.target, d.findOtherMaster(), d.parseInt(slots)))
	},
	// The three stages of migrating the slot of targetKey.
	"begin-migration": func(d *deployment, _ string) {
		var err error
		d.migration, err = d.redis.cluster.BeginMigration(targetKey, d.findOtherMaster())
		d.requireNoError(err)
	},
	"migrate":          func(d *deployment, keys string) { d.requireNoError(d.migration.Move(d.splitWords(keys)...)) },
	"finish-migration": func(d *deployment, _ string) { d.requireNoError(d.migration.Finish()) },

	// Grants the workers' user the ACL rules that `freshet check` suggests, and the given key patterns.
	"grant-suggested-acl": (*deployment).grantSuggestedACL,
	"expect-no-acl-denials": func(d *deployment, _ string) {
		for _, node := range d.redis.nodes {
			denied, err := node.Client().Do(d.t.Context(), "ACL", "LOG").Slice()
			d.requireNoError(err)
			require.Empty(d.t, denied)
		}
	},
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (d *deployment) runRedisCommand(node *testenv.Redis, words ...string) {
	args := make([]any, len(words))
	for i, word := range words {
		args[i] = word
	}
	d.requireNoError(node.Client().Do(context.Background(), args...).Err())
}

func (d *deployment) getInfoField(node *testenv.Redis, section, field string) string {
	return node.Client().InfoMap(d.t.Context(), section).Item(section, field)
}

func (d *deployment) findOtherMaster() *testenv.Redis {
	masters := d.redis.masters()
	if masters[0] == d.redis.target {
		return masters[1]
	}
	return masters[0]
}

func (d *deployment) detachReplica(string) {
	master, replica := d.redis.target, d.redis.targetReplica
	d.waitUntil("the replica to sync", func() bool { return d.getInfoField(replica, "Replication", "master_link_status") == "up" })
	written := d.parseInt(d.getInfoField(master, "Replication", "master_repl_offset"))
	d.waitUntil("the replica to catch up", func() bool {
		return d.parseInt(d.getInfoField(replica, "Replication", "master_repl_offset")) >= written
	})
	d.runRedisCommand(replica, "CONFIG", "SET", "masterauth", "wrong")
	d.runRedisCommand(master, "CLIENT", "KILL", "TYPE", "replica")
}

func (d *deployment) fillMemory(count string) {
	pipe, value := d.Redis.Pipeline(), strings.Repeat("x", 1000)
	for i, key := range d.splitWords("flood:1.." + count) {
		pipe.Set(d.t.Context(), key, value, 0)
		if i%100 == 99 {
			_, err := pipe.Exec(d.t.Context())
			d.requireNoError(err)
		}
	}
	require.Positive(d.t, d.parseInt(d.getInfoField(d.redis.target, "Stats", "evicted_keys")))
}

var suggestedACLPattern = regexp.MustCompile(`ACL SETUSER <user> (.*), and a ~pattern for each cache`)

func (d *deployment) grantSuggestedACL(patterns string) {
	findings := diagnostics.Check(d.t.Context(), worker.Options{Config: d.LoadConfig()})
	match := suggestedACLPattern.FindStringSubmatch(strings.Join(findings.Problems, "\n"))
	require.NotNil(d.t, match, "the check names no rules: %q", findings.Problems)
	for _, node := range d.redis.nodes {
		d.runRedisCommand(node, d.splitWords("ACL SETUSER "+aclUser+" "+match[1]+" "+patterns)...)
		d.runRedisCommand(node, "ACL", "LOG", "RESET")
	}
}
