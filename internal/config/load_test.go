package config

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

const (
	serversYAML  = "mysql: {dsn: \"u:hunter2@tcp(db)/shop\"}\nredis: {url: \"redis://cache\"}\n"
	oneCacheYAML = "caches: {user: {key: \"user:{id}\", table: users}}\n"
)

func mustParse(t *testing.T, text string) *Config {
	t.Helper()
	cfg, err := Parse("f.yaml", []byte(text), Worker)
	require.NoError(t, err)
	return cfg
}

// marshalSettings returns the exported fields of v as JSON, so that comparisons ignore line numbers.
func marshalSettings(t *testing.T, v any) string {
	t.Helper()
	text, err := json.MarshalIndent(v, "", " ")
	require.NoError(t, err)
	return string(text)
}

func readFullFile(t testing.TB) string {
	t.Helper()
	data, err := os.ReadFile("testdata/full.yaml")
	require.NoError(t, err)
	return string(data)
}

func TestDefaults(t *testing.T) {
	expected := &Config{
		Namespace: "default", MaxStaleness: time.Minute, SweepRate: 20000,
		MySQL:  MySQL{DSN: "u:hunter2@tcp(db)/shop", Binlog: true, MaxConnections: 8, QueryTimeout: 5 * time.Second},
		Redis:  Redis{URL: "redis://cache"},
		HTTP:   HTTP{Listen: "127.0.0.1:8470"},
		Audit:  Audit{Rate: 10},
		Client: ClientSettings{LocalBytes: 64 << 20, BreakerFailures: 5, BreakerPause: 5 * time.Second},
		Caches: []*Cache{{
			Name: "user", Key: "user:{id}", Table: "users", OnChange: Evict,
			TTL: time.Hour, Jitter: 0.1, MissingTTL: time.Minute, SecondPass: 2 * time.Second, FinalPass: 30 * time.Second,
		}},
	}
	assert.Equal(t, marshalSettings(t, expected), marshalSettings(t, mustParse(t, serversYAML+oneCacheYAML)))
}

func TestFinalPassDefault(t *testing.T) {
	fingerprints := map[string]bool{}
	for settings, expected := range map[string]time.Duration{
		"":                                30 * time.Second,
		"second_pass: 10s":                30 * time.Second,
		"second_pass: 0s":                 0,
		"second_pass: 30s":                0,
		"final_pass: 0s":                  0,
		"second_pass: 0s, final_pass: 0s": 0,
		"final_pass: 2m":                  2 * time.Minute,
		"store: json, columns: all":       0,
		"store: json, columns: all, final_pass: 1m": time.Minute,
	} {
		c := mustParse(t, serversYAML+`caches: {user: {key: "user:{id}", table: users, `+settings+"}}").Caches[0]
		assert.Equal(t, expected, c.FinalPass, settings)
		fingerprints[c.Fingerprint()] = true
	}
	assert.Len(t, fingerprints, 2, "only store and columns change the fingerprint")
}

func TestFullFile(t *testing.T) {
	cfg, err := Load("testdata/full.yaml", Worker)
	require.NoError(t, err)

	assert.Equal(t, uint32(4000000000), cfg.MySQL.ServerID)
	assert.Equal(t, 1500*time.Millisecond, cfg.MySQL.QueryTimeout)
	assert.Equal(t, &Sentinel{Master: "main", Addresses: []string{"10.0.0.1:26379", "10.0.0.2:26379"}, Password: "hunter2", DB: 2}, cfg.Redis.Sentinel)
	assert.Equal(t, "freshet-shop", cfg.Kafka.Group)
	assert.Equal(t, map[string][]string{"products": {"sku"}}, cfg.Kafka.Publish.Columns)
	assert.Equal(t, int64(16<<20), cfg.Client.LocalBytes)

	require.Len(t, cfg.Caches, 6)
	product, brand, posts, top, article := cfg.Caches[0], cfg.Caches[1], cfg.Caches[3], cfg.Caches[4], cfg.Caches[5]
	assert.Equal(t, &Warm{Where: "views > 1000", OrderBy: "views DESC", Limit: 100}, product.Warm)
	assert.Equal(t, `{"name":"café","price":"0.00","stock":0,"tags":[null]}`, product.Fallback)
	assert.True(t, brand.AllColumns)
	assert.Zero(t, brand.TTL, "a mirror never expires")
	assert.Equal(t, Param{Type: "int", Min: new(int64(1)), Max: new(int64(500))}, posts.Params["page"])
	assert.Equal(t, "007", posts.Warm.Params[0]["user_id"], "a string is not parsed as a number")
	assert.Zero(t, top.TTL)
	assert.Equal(t, &Warm{}, top.Warm)
	assert.Equal(t, &WriteBack{
		Set: []string{"title"}, Increment: []string{"views"}, FlushInterval: time.Second, Durability: "durable", MaxBacklog: 1_000_000,
	}, article.WriteBack)

	assert.Equal(t, "testdata/full.yaml:5", cfg.Locate("mysql", "dsn").String())
	assert.Equal(t, 83, posts.Locate("depends_on", "0", "bind").Line)
	assert.Equal(t, 82, posts.Locate("depends_on", "0", "lookup").Line, "the nearest parent")
	assert.EqualError(t, new(Cache).Locate("key").Errorf("built in code"), "built in code")
}

func TestAlternativeSyntaxParsesIdentically(t *testing.T) {
	full := readFullFile(t)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(full)
	require.NoError(t, err)
	for name, text := range map[string]string{
		"CRLF":            strings.ReplaceAll(full, "\n", "\r\n"),
		"BOM":             "\uFEFF" + full,
		"UTF-16":          utf16,
		"document marker": "%YAML 1.2\n---\n" + full + "...\n",
		"letter case":     strings.NewReplacer("json", "JSON", "mirror", "Mirror", "never", "NEVER", ": all", ": All", "2h", "2H", "16MB", "16mib").Replace(full),
		"yes and off":     strings.NewReplacer("true", "Yes", "false", "off").Replace(full),
		"quotes, spaces":  strings.NewReplacer("50000", `" 50_000 "`, "ttl: 2h", "ttl :  1h 60m ", "true", `"true"`).Replace(full),
		"comma lists":     strings.NewReplacer("[id, name, price]", "id, name,price", "[title]", "title").Replace(full),
		"anchors":         "x-row: &row {store: hash, columns: [id]}\n" + strings.ReplaceAll(full, "store: hash", "<<: *row"),
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, marshalSettings(t, mustParse(t, full)), marshalSettings(t, mustParse(t, text)))
		})
	}
}

func TestVariables(t *testing.T) {
	t.Setenv("ODD", " a: [b] #${NOT_SET}\n")
	t.Setenv("RATE", "7\n")
	t.Setenv("NODES", "a:1, b:2")
	cfg := mustParse(t, oneCacheYAML+`sweep_rate: ${RATE}
mysql: {dsn: /shop}
redis:
  cluster:
    addresses: ${NODES}
    username: $$${RATE}$${RATE}
    password: ${ODD}
`)
	assert.Equal(t, 7, cfg.SweepRate)
	assert.Equal(t, &Cluster{Addresses: []string{"a:1", "b:2"}, Username: "$${RATE}${RATE}", Password: " a: [b] #${NOT_SET}\n"}, cfg.Redis.Cluster)
}

func TestEmptyTokenIsRejected(t *testing.T) {
	t.Setenv("TOKEN", "")
	_, err := Parse("f.yaml", []byte(serversYAML+oneCacheYAML+"http:\n  token: ${TOKEN}\n"), Worker)
	assert.EqualError(t, err, "f.yaml:5: http.token is empty; give it a value, or remove it")
}

func TestClientNeedsNoWorkerSettings(t *testing.T) {
	text := []byte(oneCacheYAML + "http:\n  token: ${NOT_SET}\nkafka:\n  brokers: ${NOT_SET}\n")
	cfg, err := Parse("f.yaml", text, Client)
	require.NoError(t, err)
	assert.NotNil(t, cfg.Kafka)
	_, err = Parse("f.yaml", text, Worker)
	assert.ErrorContains(t, err, "f.yaml:3: http.token needs the environment variable NOT_SET")
}

func TestTLSPathsAreRelativeToConfigFile(t *testing.T) {
	text := "mysql: {dsn: /shop, tls: {ca: ca.pem}}\nredis: {url: \"redis://r\", tls: true}\n" + oneCacheYAML
	cfg, err := Parse("/etc/freshet/freshet.yaml", []byte(text), Worker)
	require.NoError(t, err)
	assert.Equal(t, &TLS{CA: "/etc/freshet/ca.pem"}, cfg.MySQL.TLS)
	assert.Equal(t, &TLS{}, cfg.Redis.TLS)
}

func TestMissingFile(t *testing.T) {
	_, err := Load(filepath.Join(t.TempDir(), "freshet.yaml"), Worker)
	require.ErrorIs(t, err, os.ErrNotExist)
	assert.ErrorContains(t, err, "freshet init")
}

func TestLimits(t *testing.T) {
	aliases := "x-0: &a0 [x, x]\n"
	for i := 1; i < 25; i++ {
		aliases += fmt.Sprintf("x-%d: &a%[1]d [*a%d, *a%[2]d]\n", i, i-1)
	}
	var indented, caches, unknown string
	for i := range maxCaches + 1 {
		indented += strings.Repeat(" ", i) + "a:\n"
		caches += fmt.Sprintf("  c%d: {key: \"c%[1]d:{id}\", table: t}\n", i)
		unknown += fmt.Sprintf("k%d: 1\n", i)
	}
	for _, c := range [][2]string{
		{strings.Repeat("#", maxFileSize+1), "larger than 1 MB"},
		{"a: " + strings.Repeat("[", 20_000), "nested more than 32 deep"},
		{strings.Repeat("- ", 20_000), "nested more than 32 deep"},
		{indented, "nested more than 32 deep"},
		{strings.Repeat("k:\n", maxKeys+1), "more than 25000 settings"},
		{strings.Repeat("k", 1000) + ": 1", "longer than 200 bytes"},
		{aliases, "with its aliases expanded"},
		{serversYAML + "caches:\n" + caches, "the limit is 1000"},
		{serversYAML + oneCacheYAML + unknown, "and 951 more problems"},
	} {
		_, err := Parse("f.yaml", []byte(c[0]), Worker)
		assert.ErrorContains(t, err, c[1])
	}
}

func TestFingerprint(t *testing.T) {
	full := readFullFile(t)
	fingerprints := func(text string) (all string) {
		for _, c := range mustParse(t, text).Caches {
			all += c.Fingerprint()
		}
		return all
	}
	assert.Equal(t, fingerprints(full), fingerprints("\n"+strings.NewReplacer("2h", "3h", "limit: 100", "limit: 5").Replace(full)))
	for from, to := range map[string]string{
		"product:{id}": "p:{id}", "table: brands": "table: makers", "name, price]": "price, name]", "zstd": "gzip",
		"id DESC": "id", "max: 500": "max: 5", "{user_id: user_id}": "{user_id: author_id}",
	} {
		assert.NotEqual(t, fingerprints(full), fingerprints(strings.Replace(full, from, to, 1)), to)
	}
}

func TestJitteredTTL(t *testing.T) {
	c := Cache{TTL: time.Hour, Jitter: 0.5}
	seen := map[time.Duration]bool{}
	for range 100 {
		ttl := c.JitteredTTL()
		require.True(t, ttl >= 30*time.Minute && ttl <= time.Hour, ttl)
		seen[ttl] = true
	}
	assert.Greater(t, len(seen), 50)
	assert.Zero(t, (&Cache{Jitter: 0.5}).JitteredTTL())
	assert.Equal(t, time.Millisecond, (&Cache{TTL: time.Millisecond, Jitter: 0.9}).JitteredTTL())
}

func FuzzParse(f *testing.F) {
	f.Add(readFullFile(f))
	f.Add(serversYAML + oneCacheYAML)
	f.Add("x-a: &a {ttl: 1h}\ncaches:\n  c:\n    <<: [*a]\n    key: >-\n      k\n    ? x\n    : !!str y\n")
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := Parse("f.yaml", []byte(text), Worker); err != nil {
			require.Regexp(t, `^f\.yaml:[1-9][0-9]*: `, err.Error())
		}
	})
}
