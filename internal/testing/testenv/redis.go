package testenv

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// This package's clients and replicas authenticate as a separate user, so that a test's Args can
// restrict or disable the default user.
const adminUser, adminPassword = "admin", "admin-secret"

// RedisOptions configure a Redis server. The server accepts DEBUG commands, and persists data only
// if Durable is set or on an explicit SAVE.
type RedisOptions struct {
	Flavor  Flavor   // by default Redis8, or another flavor if that is unavailable
	TLS     bool     // accept only TLS, with SharedCertificates
	Durable bool     // sync each write to disk, as write-back needs
	Args    []string // additional server flags, such as "--user", "app", "on", ">secret", "~*", "+@all"
}

// Redis is a running Redis or Valkey server.
type Redis struct {
	*process
	Addr   string
	Flavor Flavor

	certificates *Certificates // nil without TLS
	client       *redis.Client
}

// NewRedis starts a server for one test.
func NewRedis(t testing.TB, options RedisOptions) *Redis {
	t.Helper()
	return startForTest(t, StartRedis, options)
}

// StartRedis starts an empty server.
func StartRedis(options RedisOptions) (*Redis, error) { return startRedis(options, formatDataSettings) }

// formatDataSettings returns the config directives of a data node, as opposed to a sentinel.
func formatDataSettings(*Redis) string {
	return `save ""
enable-debug-command yes
repl-diskless-sync-delay 0
masteruser ` + adminUser + `
masterauth ` + adminPassword + "\n"
}

// formatDirectives converts command-line flags to config file lines. On the command line they would
// be applied twice after Sentinel makes the server rewrite its config file.
func formatDirectives(args []string) string {
	var lines strings.Builder
	for _, arg := range args {
		if name, ok := strings.CutPrefix(arg, "--"); ok {
			lines.WriteString("\n" + name)
		} else {
			fmt.Fprintf(&lines, " %q", arg)
		}
	}
	return lines.String() + "\n"
}

// startRedis starts a server whose config file includes the result of settings. It reserves a second
// port for the cluster bus.
func startRedis(options RedisOptions, settings func(*Redis) string, flags ...string) (*Redis, error) {
	if options.Flavor == "" {
		options.Flavor = defaultRedis()
	}
	if options.Durable {
		options.Args = append([]string{"--appendonly", "yes", "--appendfsync", "always"}, options.Args...)
	}
	r := &Redis{Flavor: options.Flavor}
	var err error
	if options.TLS {
		if r.certificates, err = getCertificates(); err != nil {
			return nil, err
		}
	}
	if r.process, err = newProcess(options.Flavor, 2); err != nil {
		return nil, err
	}
	r.Addr = r.ports[0].addr()
	r.client = redis.NewClient(r.clientOptions())
	r.checkReady = r.ping
	file := r.tempDir.path("redis.conf")
	r.args = append([]string{file}, flags...)
	if err = os.WriteFile(file, []byte(r.formatNetworkSettings()+settings(r)+formatDirectives(options.Args)), 0o600); err == nil {
		err = r.Start()
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (r *Redis) formatNetworkSettings() string {
	settings := fmt.Sprintf("bind %s\nuser %s on >%s ~* &* +@all\n", loopback, adminUser, adminPassword)
	c := r.certificates
	if c == nil {
		return settings + "port " + r.ports[0].number + "\n"
	}
	return settings + fmt.Sprintf(`port 0
tls-port %s
tls-ca-cert-file %q
tls-cert-file %q
tls-key-file %q
tls-auth-clients optional
tls-replication yes
tls-cluster yes
`, r.ports[0].number, c.CA, c.Cert, c.Key)
}

func (r *Redis) clientOptions() *redis.Options {
	return &redis.Options{Addr: r.Addr, Username: adminUser, Password: adminPassword, TLSConfig: r.tlsConfig()}
}

func (r *Redis) tlsConfig() *tls.Config {
	if r.certificates == nil {
		return nil
	}
	return r.certificates.Config()
}

// ping dials first, because a go-redis client logs refused connections and backs off.
func (r *Redis) ping(ctx context.Context) error {
	options := r.clientOptions()
	conn, err := redis.NewDialer(options)(ctx, "tcp", r.Addr)
	if err != nil {
		return err
	}
	conn.Close()
	client := redis.NewClient(options)
	defer client.Close()
	return client.Ping(ctx).Err()
}

// Client returns a shared client with full permissions.
func (r *Redis) Client() *redis.Client { return r.client }

// URL returns the server's URL for the default user.
func (r *Redis) URL() string { return r.formatURL(nil) }

// URLAs returns the server's URL for a user that the test has set up.
func (r *Redis) URLAs(user, password string) string {
	return r.formatURL(url.UserPassword(user, password))
}

func (r *Redis) formatURL(user *url.Userinfo) string {
	u := url.URL{Scheme: "redis", User: user, Host: r.Addr}
	if r.certificates != nil {
		u.Scheme = "rediss"
	}
	return u.String()
}

// YAML returns the `redis:` section of a config file for this server.
func (r *Redis) YAML() string { return r.formatSection("  url: " + r.URL() + "\n") }

func (r *Redis) formatSection(body string) string {
	if r.certificates != nil {
		body += r.certificates.YAML()
	}
	return "redis:\n" + body
}

// readInfoField returns the field name from a section of INFO, or "" if the server does not respond.
func (r *Redis) readInfoField(section, name string) string {
	if !r.isResponsive() {
		return ""
	}
	return r.client.InfoMap(context.Background(), section).Item(section, name)
}

func (r *Redis) isMaster() bool { return r.readInfoField("Replication", "role") == "master" }

// isSyncedWith reports whether r is a replica of master and has finished its initial sync.
func (r *Redis) isSyncedWith(master *Redis) bool {
	return r.isReplicaOf(master) && r.readInfoField("Replication", "master_link_status") == "up"
}

func (r *Redis) isReplicaOf(master *Redis) bool {
	return r.readInfoField("Replication", "master_port") == master.ports[0].number
}

func (r *Redis) runCommand(command ...any) error {
	if err := r.client.Do(context.Background(), command...).Err(); err != nil {
		return fmt.Errorf("%s: %v: %w", r.Addr, command[:2], err)
	}
	return nil
}

func listAddrs(servers []*Redis) []string {
	list := make([]string, len(servers))
	for i, server := range servers {
		list[i] = server.Addr
	}
	return list
}

// Close kills the server, and removes its files.
func (r *Redis) Close() {
	r.client.Close()
	r.process.Close()
}

// promoteReplica calls request and waits until replica is a master. It repeats request periodically,
// because Redis may reject a failover at first, or abort one silently.
func promoteReplica(replica *Redis, request func() error) error {
	var requestErr error
	var nextAttempt time.Time
	err := waitFor(replica.Addr+" to become a master", func() bool {
		if replica.isMaster() {
			return true
		}
		if time.Now().After(nextAttempt) {
			if requestErr = request(); requestErr == nil {
				nextAttempt = time.Now().Add(6 * time.Second)
			}
		}
		return false
	})
	if err != nil {
		return errors.Join(err, requestErr)
	}
	return nil
}
