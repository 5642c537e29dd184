package redisconn

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/keys"
)

// aclRules is what an ACL user needs, besides the keys of its caches.
const aclRules = "~freshet:* &freshet:* &__redis__:invalidate +@read +@write +@scripting +@pubsub +@connection " +
	"-@dangerous +info +time +config|get +cluster|slots +cluster|nodes +cluster|shards"

// probeScript tests the permission to run scripts that write. Its KEYS must not exist.
var probeScript = NewScript(`#!lua flags=allow-oom
redis.call('TIME')
return redis.call('UNLINK', unpack(KEYS))
`)

// ErrUnreachable marks a failure of Check that may be transient.
var ErrUnreachable = errors.New("cannot reach Redis")

// Check runs the commands that workers and readers need for the caches of cfg. It returns the first
// error, with its remedy.
func (p *Pool) Check(ctx context.Context, cfg *config.Config) error {
	err := p.runChecks(ctx, cfg)
	switch {
	case err == nil:
		return nil
	case redis.IsAuthError(err) || redis.HasErrorPrefix(err, "AUTH"):
		return fmt.Errorf("the user or password for Redis is wrong or missing: %w", err)
	case redis.IsPermissionError(err) || strings.Contains(err.Error(), "ACL"):
		return fmt.Errorf("%w; run on Redis: ACL SETUSER <user> %s, and a ~pattern for each cache", err, aclRules)
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return fmt.Errorf("%w; set redis.tls.ca and redis.tls.server_name to match the certificate of Redis", err)
	case IsServerError(err) && !isTransientRefusal(err) || errors.As(err, new(configError)):
		return err
	}
	return fmt.Errorf("%w; check the address, TLS, and that it is running: %w", ErrUnreachable, err)
}

// isTransientRefusal reports whether Redis is starting, busy or failing over.
func isTransientRefusal(err error) bool {
	prefixes := []string{"LOADING", "BUSY", "CLUSTERDOWN", "MASTERDOWN", "TRYAGAIN", "NOREPLICAS", "READONLY", "MISCONF", "MOVED", "ASK", "max number of clients"}
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return redis.HasErrorPrefix(err, prefix) })
}

// configError is a misconfiguration of Redis. Its message includes the remedy.
type configError string

func (e configError) Error() string { return string(e) }

func (p *Pool) runChecks(ctx context.Context, cfg *config.Config) error {
	if err := p.checkServer(ctx); err != nil {
		return err
	}
	calls := []*Call{probeScript.NewCall([]string{p.StateKey("probe")}), {Args: []any{"publish", p.StateKey("poke"), ""}}}
	for _, c := range cfg.Caches {
		if template, err := keys.Parse(c.Key); err == nil { // config.Load rejects invalid templates
			key := template.Key(slices.Repeat([]string{"0"}, len(template.Placeholders())))
			calls = append(calls, &Call{Args: []any{"exists", key}})
		}
	}
	if err := p.Run(ctx, calls...); err != nil {
		return err
	}
	if err := p.checkCrossSlotCommands(ctx); err != nil {
		return err
	}
	return p.checkSingleProcess(ctx)
}

func (p *Pool) checkServer(ctx context.Context) error {
	info := redis.NewInfoCmd(ctx, "info")
	if err := p.Client.Process(ctx, info); redis.HasErrorPrefix(err, "This instance has cluster support disabled") {
		return configError("this Redis is not part of a cluster; name it in redis.url instead")
	} else if err != nil {
		return err
	}
	version := info.Item("Server", "redis_version")
	major, _, _ := strings.Cut(version, ".")
	if n, _ := strconv.Atoi(major); n < 7 {
		return configError("this Redis is version " + version + "; upgrade it to 7.0 or later")
	}
	if !p.IsCluster && info.Item("Cluster", "cluster_enabled") == "1" {
		return configError("this Redis is part of a cluster; list its nodes under redis.cluster.addresses instead")
	}
	if !p.IsCluster && info.Item("Replication", "role") == "slave" {
		return configError("this Redis is a replica; name its master, or use redis.sentinel")
	}
	return nil
}

// checkCrossSlotCommands detects a proxy that shards keys but does not report cluster mode. Outside a
// cluster, Freshet sends commands and scripts whose keys span many slots.
func (p *Pool) checkCrossSlotCommands(ctx context.Context) error {
	if p.IsCluster {
		return nil
	}
	var names []string
	unlink := &Call{Args: []any{"unlink"}}
	for i := range hiddenShardCount {
		name := fmt.Sprintf("%s:{%d}", p.StateKey("probe"), i)
		names, unlink.Args = append(names, name), append(unlink.Args, name)
	}
	err := p.Run(ctx, probeScript.NewCall(names), unlink)
	if IsServerError(err) && !isTransientRefusal(err) {
		return configError("this Redis reports no cluster, but refuses a script on keys of several slots (" + err.Error() + "), as a sharding proxy does; " +
			"give the database the OSS clustering policy (OSS Cluster API) and name it in redis.cluster.addresses, or use one that is not clustered")
	}
	return err
}

// checkSingleProcess detects an address that balances connections over several processes. It tolerates
// one replacement, because a failover may happen during the check.
func (p *Pool) checkSingleProcess(ctx context.Context) error {
	if p.IsCluster || p.sentinels != nil {
		return nil
	}
	const dialCount = 4
	before := p.ReplacementCount()
	for range dialCount {
		_ = p.pingNewConnection(ctx, "") // checkRunID counts the replacements
	}
	if p.ReplacementCount() > before+1 {
		return configError("the address of Redis leads to several processes in turn; name the master alone, or use redis.sentinel")
	}
	return nil
}
