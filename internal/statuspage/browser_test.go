//go:build all

package statuspage_test

import (
	"context"
	"flag"
	"fmt"
	"html"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/internal/worker"
	"github.com/freshet-cache/freshet/migrations"
)

var screenshots = flag.String("screenshots", "", "generate traffic for a minute, and save light.png and dark.png in this `directory`")

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

const (
	token  = "open-sesame"
	markup = "<img src=x onerror=alert(1)>"

	shopSchema = `
CREATE TABLE products (id INT PRIMARY KEY, name VARCHAR(40), price INT, stock INT, views INT UNSIGNED NOT NULL DEFAULT 0);
INSERT INTO products WITH RECURSIVE n AS (SELECT 1 AS id UNION ALL SELECT id + 1 FROM n WHERE id < 900) SELECT id, 'Kettle', 30, 5, 0 FROM n;
CREATE TABLE tags (name VARCHAR(60) PRIMARY KEY, uses INT);
CREATE TABLE carts (user_id INT PRIMARY KEY)`
	shopCaches = `
audit: {rate: 100}
caches:
  product: {key: "product:{id}", table: products, store: json, columns: [name, price]}
  stock: {key: "stock:{id}", table: products, store: json, columns: [stock], on_change: refresh, warm: all}
  views: {key: "views:{id}", table: products, store: hash, columns: [views], write_back: {increment: [views], durability: memory}}
  tag: {key: "tag:{name}", table: tags, store: json, columns: [uses]}
  cart: {key: "cart:{user_id}", table: carts}
  cheapest: {key: "hot:cheapest", store: json, query: SELECT id FROM products ORDER BY price LIMIT 5, schedule: "@every 10s"}`
)

// shop is a fixture with a leader and a standby worker. Only the standby requires a token.
type shop struct {
	*fixture.Deployment
	t               *testing.T
	leader, standby *fixture.Worker
}

func startShop(t *testing.T) *shop {
	server := testenv.SharedMySQL(t, testenv.MySQLOptions{})
	s := &shop{t: t, Deployment: fixture.New(t, fixture.Options{Schema: shopSchema, Config: shopCaches, DSN: server.RootDSN})}
	require.NoError(t, s.Redis.ConfigSet(t.Context(), "maxmemory", "64mb").Err())
	_, err := migrations.Apply(t.Context(), s.DB.DB)
	require.NoError(t, err)
	s.leader = s.StartWorker(func(o *worker.Options) { o.Version = "dev" })
	s.standby = s.StartWorkerAsync(func(o *worker.Options) { o.Version, o.Config.HTTP.Token = "dev", token })
	return s
}

func (s *shop) sendRequest(method, url, body string) (*http.Response, string) {
	request, err := http.NewRequestWithContext(s.t.Context(), method, url, strings.NewReader(body))
	require.NoError(s.t, err)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	require.NoError(s.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(s.t, err)
	return response, string(text)
}

// requestCache sends a request under /v1/caches/ to the leader, and requires it to succeed.
func (s *shop) requestCache(method, cache, body string) {
	response, text := s.sendRequest(method, s.leader.URL+"/v1/caches/"+cache, body)
	require.Less(s.t, response.StatusCode, 300, text)
}

// standbyURL returns the standby's URL with the token as the basic authentication password.
func (s *shop) standbyURL() string {
	return strings.Replace(s.standby.URL, "://", "://any:"+token+"@", 1)
}

// runChromium loads url in headless Chromium and returns its output. stderr includes the JavaScript
// console.
func runChromium(t *testing.T, url string, flags ...string) (stdout, stderr string) {
	t.Helper()
	chromium, err := exec.LookPath("chromium")
	require.NoError(t, err, "run `sudo apt-get install chromium`")
	flags = append(flags, "--headless", "--disable-gpu", "--disable-dev-shm-usage", "--disable-quic", "--no-first-run",
		"--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--enable-logging=stderr", "--virtual-time-budget=500", "--user-data-dir="+t.TempDir())
	if os.Geteuid() == 0 {
		flags = append(flags, "--no-sandbox")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var console strings.Builder
	cmd := exec.CommandContext(ctx, chromium, append(flags, url)...)
	cmd.Stderr, cmd.WaitDelay = &console, 10*time.Second
	output, err := cmd.Output()
	require.NoError(t, err, console.String())
	return string(output), console.String()
}

var htmlTagRegexp = regexp.MustCompile(`(?s)<script.*?</script>|<style.*?</style>|<[^>]*>`)

// readPageText returns the page's text content after its script has run.
func readPageText(t *testing.T, url string) string {
	t.Helper()
	document, console := runChromium(t, url, "--dump-dom")
	require.NotContains(t, console, "CONSOLE", "a script failed, or the Content Security Policy blocked a resource")
	require.NotContains(t, document, "<img")
	return html.UnescapeString(strings.Join(strings.Fields(htmlTagRegexp.ReplaceAllString(document, " ")), " "))
}

func TestPageInChromium(t *testing.T) {
	s := startShop(t)
	s.Exec("INSERT INTO tags VALUES ('" + markup + "', 1);\nUPDATE products SET price = 31 WHERE id <= 3;\nTRUNCATE carts;\n" +
		"CREATE TRIGGER refuse BEFORE UPDATE ON products FOR EACH ROW IF NEW.views = 13 THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = '" + markup + "'; END IF")
	s.leader.WaitUntilIdle()
	require.NoError(t, s.Redis.Set(t.Context(), "tag:"+markup, `{"uses":2}`, 0).Err())
	for range 4 {
		s.requestCache("GET", "product?id=1", "")
	}
	s.requestCache("PATCH", "views?id=1", `{"increment": {"views": 13}}`)
	testenv.WaitUntil(t, "the standby to report the stale key and the dead letter", func() bool {
		_, status := s.sendRequest("GET", s.standbyURL()+"/status.json", "")
		return strings.Contains(status, `"recent"`) && strings.Contains(status, `"dead_letters":1`) && strings.Contains(status, `"hits":3`)
	})

	page := readPageText(t, s.standbyURL())
	for _, expected := range []string{
		"led by " + s.leader.Status().Worker, "serves this page standby", "Lag by heartbeat \\d", `binlog \S+\.000\d+`,
		`product product:\{id\} evict \d+ 0 0 75.0%`, `cart cart:\{user_id\} evict 0 0 0 –`, "cart truncate", "warm-up: 900 keys done", "@every 10s",
		"hot:cheapest waits for schedule", "of 64 MB", "1 stale, 1 repaired", "Stale key Found tag:" + regexp.QuoteMeta(markup), "#1 views 1 [^#]*" + regexp.QuoteMeta(markup),
	} {
		require.Regexp(t, expected, page)
	}

	for _, path := range []string{"/", "/status.json"} {
		response, _ := s.sendRequest("GET", s.standby.URL+path, "")
		require.Equal(t, http.StatusUnauthorized, response.StatusCode)
	}
	response, _ := s.sendRequest("GET", s.leader.URL, "")
	require.Contains(t, response.Header.Get("Content-Security-Policy"), "default-src 'none'")

	s.RedisServer.Kill()
	require.Regexp(t, `\d problems? .*reading the workers' reports from Redis.* Caches`, readPageText(t, s.leader.URL))
	require.NoError(t, s.RedisServer.Start())
}

// TestBusyPage checks the page under load. With -screenshots, it also saves the screenshots for the docs.
func TestBusyPage(t *testing.T) {
	s, trafficDuration := startShop(t), 3*time.Second
	if *screenshots != "" {
		trafficDuration = time.Minute
	}
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		s.generateTraffic(ctx)
	}()
	defer func() { stop(); <-stopped }()
	time.Sleep(trafficDuration)

	require.Regexp(t, `Changes [1-9][\d,]* applied`, readPageText(t, s.leader.URL))
	if *screenshots != "" {
		for scheme, name := range []string{"dark.png", "light.png"} {
			runChromium(t, s.leader.URL, "--screenshot="+filepath.Join(*screenshots, name), "--window-size=1360,1250", "--hide-scrollbars",
				fmt.Sprint("--blink-settings=preferredColorScheme=", scheme))
		}
	}
}

// generateTraffic sends reads and writes at a varying rate until ctx is done.
func (s *shop) generateTraffic(ctx context.Context) {
	s.Exec("INSERT INTO tags VALUES ('sale', 1)")
	for startedAt, round := time.Now(), 0; ctx.Err() == nil; round++ {
		wave := 1.5 + math.Sin(time.Since(startedAt).Seconds()/4)
		s.Exec(fmt.Sprintf("UPDATE products SET stock = stock + 1 WHERE id > %d LIMIT %d;\nUPDATE products SET price = price + 1 WHERE id = %d;\nREPLACE carts VALUES (%d)",
			rand.N(800), int(30*wave), 1+rand.N(100), round))
		for range int(4 * (4 - wave)) {
			s.requestCache("GET", fmt.Sprint("product?id=", 1+rand.N(100)), "")
			s.requestCache("GET", fmt.Sprint("stock?id=", 1+rand.N(900)), "")
		}
		s.requestCache("GET", "tag?name=sale", "")
		s.requestCache("PATCH", fmt.Sprint("views?id=", 1+rand.N(20)), `{"increment": {"views": 1}}`)
		if round%250 == 249 {
			s.Exec("TRUNCATE carts")
		}
		time.Sleep(50 * time.Millisecond)
	}
}
