package config

import (
	"fmt"
	"net"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/redis/go-redis/v9"

	"github.com/freshet-cache/freshet/internal/keys"
)

var (
	// safeNameRegexp matches names that need no escaping in a Redis key, a glob, a URL path or a metric label.
	safeNameRegexp  = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}$`)
	topicNameRegexp = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,249}$`)
)

const safeNameRule = "at most 64 ASCII letters, digits, _ . and -"

// validator checks the constraints between the settings under path, after they are decoded.
type validator struct {
	decoder       *decoder
	source        *sourceMap
	path          []string
	defaultSchema string
}

func (v validator) child(steps ...string) validator {
	v.path = slices.Concat(v.path, steps)
	return v
}

func (v validator) childAt(i int) validator { return v.child(strconv.Itoa(i)) }

// isSet reports whether the file contains setting, with any value.
func (v validator) isSet(setting string) bool {
	_, ok := v.source.lines[pathKey(v.child(setting).path)]
	return ok
}

// shouldCheck reports whether the section or cache at path decoded without errors and is used by the
// program that reads the file.
func (v validator) shouldCheck() bool {
	return !v.decoder.failed[pathKey(v.path)] && !v.decoder.isUnused(v.path)
}

func (v validator) reportProblem(format string, args ...any) {
	v.decoder.problems.add(v.source.Locate(v.path...).Line, "%s %s", formatPath(v.path), fmt.Sprintf(format, args...))
}

// require reports a problem with setting if ok is false. It returns ok.
func (v validator) require(ok bool, setting, format string, args ...any) bool {
	if !ok {
		v.child(setting).reportProblem(format, args...)
	}
	return ok
}

// allowOnlyIf reports reason for each of settings that the file contains, if ok is false.
func (v validator) allowOnlyIf(ok bool, reason string, settings ...string) {
	for _, setting := range settings {
		v.require(ok || !v.isSet(setting), setting, "%s", reason)
	}
}

func (v validator) checkConfig(c *Config) {
	v.require(safeNameRegexp.MatchString(c.Namespace), "namespace", "must be "+safeNameRule)
	v.defaultSchema = "unknown" // avoids a "no schema" error for every table if the DSN is unusable
	if child := v.child("mysql"); child.shouldCheck() && (v.isSet("mysql") || v.decoder.role == Worker) {
		if database, ok := child.checkMySQL(&c.MySQL); ok {
			v.defaultSchema = database
		}
		child.require(c.MySQL.Binlog || !v.child("kafka").shouldCheck() || c.Kafka != nil && c.Kafka.Consume != nil,
			"binlog", "is false, so changes must come from kafka.consume, which is not set")
	}
	if child := v.child("redis"); child.shouldCheck() && (v.isSet("redis") || v.decoder.role == Worker) {
		child.checkRedis(&c.Redis)
	}
	if child := v.child("http"); child.shouldCheck() {
		child.checkHTTP(&c.HTTP)
	}
	if c.Kafka != nil {
		if c.Kafka.Group == "" {
			c.Kafka.Group = "freshet-" + c.Namespace
		}
		if child := v.child("kafka"); child.shouldCheck() {
			child.checkKafka(c.Kafka)
			child.allowOnlyIf(c.MySQL.Binlog, "needs the binlog, and mysql.binlog is false", "publish")
		}
	}
	if child := v.child("caches"); child.shouldCheck() {
		v.require(len(c.Caches) > 0, "caches", "needs at least one entry, with a key and a table")
		child.checkCaches(c)
	}
}

func (v validator) checkMySQL(m *MySQL) (database string, ok bool) {
	v.allowOnlyIf(m.Binlog, "has no effect when mysql.binlog is false", "server_id")
	v.child("tls").checkTLS(m.TLS)
	for i, dsn := range m.Replicas {
		if _, err := parseDSN(dsn); err != nil {
			v.child("replicas").childAt(i).reportProblem("is %v", err)
		}
	}
	driver, err := parseDSN(m.DSN)
	if !v.require(err == nil, "dsn", "is %v", err) {
		return "", false
	}
	return driver.DBName, true
}

func (v validator) checkRedis(r *Redis) {
	v.child("tls").checkTLS(r.TLS)
	given := slices.DeleteFunc([]string{"url", "cluster", "sentinel"}, func(name string) bool { return !v.isSet(name) })
	switch {
	case len(given) == 0:
		v.reportProblem("needs a url, such as redis://127.0.0.1:6379/0, or cluster or sentinel")
	case len(given) > 1:
		v.child(given[1]).reportProblem("cannot be used with redis.%s; keep one of them", given[0])
	case r.Cluster != nil:
		v.child("cluster", "addresses").checkAddresses(r.Cluster.Addresses)
	case r.Sentinel != nil:
		v.child("sentinel").require(r.Sentinel.Master != "", "master", "is missing; set it to the master's name in the sentinels' config")
		v.child("sentinel", "addresses").checkAddresses(r.Sentinel.Addresses)
	default:
		_, err := redis.ParseURL(r.URL) // err is not reported, because it quotes the password
		v.require(err == nil && !strings.Contains(r.URL, "#"), "url", "is not a valid URL; write redis://user:password@host:6379/0, "+
			"or rediss:// for TLS, and percent-encode any / ? # or %% in the password")
	}
}

func (v validator) checkHTTP(h *HTTP) {
	v.require(isAddress(h.Listen), "listen", "must be host:port, such as 127.0.0.1:8470, or :8470 for every interface")
	v.require(!strings.ContainsFunc(h.Token, unicode.IsControl), "token", "cannot hold line breaks or control characters")
	if h.TLS != nil && v.require(h.TLS.Cert+h.TLS.Key != "", "tls", "needs cert and key") {
		v.child("tls").checkTLS(h.TLS)
		v.child("tls").allowOnlyIf(false, "has no effect on a listener", "server_name")
	}
}

func (v validator) checkKafka(k *Kafka) {
	v.child("brokers").checkAddresses(k.Brokers)
	v.child("tls").checkTLS(k.TLS)
	v.allowOnlyIf(k.Consume != nil, "has no effect without kafka.consume", "group")
	if k.Consume == nil && k.Publish == nil {
		v.reportProblem("has no effect without consume or publish")
	}
	if k.SASL != nil {
		v.require(k.SASL.Username != "" && k.SASL.Password != "", "sasl", "needs a username and a password")
	}

	consumed := map[string]bool{}
	for i, c := range k.Consume {
		child := v.child("consume").childAt(i)
		child.require(c.Topics != nil, "topics", "is missing; list the topics to read")
		child.require(c.Format != "", "format", "is missing; write debezium, canal, maxwell or freshet")
		for j, topic := range c.Topics {
			child.child("topics").childAt(j).checkTopic(topic)
			child.require(!consumed[topic], "topics", "lists %q, which is already consumed", topic)
			consumed[topic] = true
		}
		if c.Table != "" {
			child.child("table").checkTable(c.Table)
			child.require(!strings.ContainsAny(c.Table, "*{"), "table", "must name one table, not a pattern")
		}
		_, err := time.LoadLocation(c.TimeZone)
		child.require(err == nil && c.TimeZone != "Local", "time_zone", "must be a zone's name, such as UTC or Asia/Shanghai")
	}
	for i, c := range k.Consume {
		if child := v.child("consume").childAt(i); c.DeadLetterTopic != "" {
			child.child("dead_letter_topic").checkTopic(c.DeadLetterTopic)
			child.require(!consumed[c.DeadLetterTopic], "dead_letter_topic", "is also consumed, so a bad message would loop forever")
		}
	}
	if k.Publish != nil {
		v.child("publish", "topic").checkTopic(k.Publish.Topic)
		for table, columns := range k.Publish.Columns {
			v.child("publish", "columns", table).checkTable(table)
			v.child("publish", "columns", table).checkColumns(columns)
		}
	}
}

func (v validator) checkTopic(topic string) {
	if !topicNameRegexp.MatchString(topic) {
		v.reportProblem("must be a topic's name: at most 249 ASCII letters, digits, _ . and -")
	}
}

func (v validator) checkTable(text string) {
	if _, err := keys.ParseTable(text, v.defaultSchema); err != nil {
		v.reportProblem("is not valid: %v", err)
	}
}

func (v validator) checkColumns(columns []string) {
	if len(columns) == 0 {
		v.reportProblem("must list at least one column")
	}
	seen := map[string]bool{}
	for i, column := range columns {
		if seen[strings.ToLower(column)] {
			v.childAt(i).reportProblem("lists %q twice", column)
		}
		seen[strings.ToLower(column)] = true
	}
}

func (v validator) checkAddresses(addresses []string) {
	if len(addresses) == 0 {
		v.reportProblem("must list at least one host:port")
	}
	for i, address := range addresses {
		if !isAddress(address) {
			v.childAt(i).reportProblem("must be host:port")
		}
	}
}

func isAddress(text string) bool {
	host, port, _ := net.SplitHostPort(text)
	_, err := strconv.ParseUint(port, 10, 16)
	return err == nil && !strings.ContainsAny(host, "/@ ")
}

// checkTLS validates t and resolves its relative paths against the config file's directory. It does
// not open the files, because not every command connects to every server.
func (v validator) checkTLS(t *TLS) {
	if t == nil {
		return
	}
	v.allowOnlyIf(t.Key != "", "needs key to be set too", "cert")
	v.allowOnlyIf(t.Cert != "", "needs cert to be set too", "key")
	for setting, path := range map[string]*string{"ca": &t.CA, "cert": &t.Cert, "key": &t.Key} {
		v.require(!strings.Contains(*path, "-----BEGIN"), setting, "must be the path of a PEM file, not its contents")
		if *path != "" && !filepath.IsAbs(*path) {
			*path = filepath.Join(filepath.Dir(v.source.file), *path)
		}
	}
}
