package httpapi_test

import (
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
	"github.com/freshet-cache/freshet/internal/worker"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

func startWorker(t testing.TB, overrides ...func(*worker.Options)) (*fixture.Deployment, string) {
	r := fixture.New(t, fixture.Options{
		Schema: "CREATE TABLE products (id INT PRIMARY KEY, name MEDIUMTEXT);\nINSERT INTO products VALUES (1, 'kettle'), (2, REPEAT('x', 9000))",
		Config: `
caches:
  product: {key: "product:{id}", table: products, store: json, columns: all, second_pass: 0s, stale_ttl: 1h}
  public: {key: "public:{id}", table: products, store: hash, columns: all, second_pass: 0s, cache_control: "public, max-age=5"}
  own: {key: "own:{id}", table: products, second_pass: 0s}`,
	})
	return r, r.StartWorker(overrides...).URL
}

type httpResponse struct {
	status int
	header http.Header
	body   string
}

// sendRequest sends a request. headers alternates names and values.
func sendRequest(t testing.TB, method, url, body string, headers ...string) httpResponse {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	require.NoError(t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return httpResponse{response.StatusCode, response.Header, string(text)}
}

func TestReadThrough(t *testing.T) {
	t.Parallel()
	r, url := startWorker(t)
	caches := url + "/v1/caches/"
	first := sendRequest(t, "GET", caches+"product?id=1", "")
	assert.JSONEq(t, `{"id":1,"name":"kettle"}`, first.body)
	assert.Equal(t, "application/json", first.header.Get("Content-Type"))
	assert.Equal(t, "private, no-cache", first.header.Get("Cache-Control"))
	tag := first.header.Get("ETag")
	assert.Equal(t, http.StatusNotModified, sendRequest(t, "GET", caches+"product?id=1", "", "If-None-Match", `"other", W/`+tag).status)
	assert.Len(t, sendRequest(t, "GET", caches+"product?id=2", "").body, 9018)
	hashed := sendRequest(t, "GET", caches+"public?id=1", "")
	assert.Equal(t, first.body, hashed.body)
	assert.Equal(t, "public, max-age=5", hashed.header.Get("Cache-Control"))
	assert.Contains(t, sendRequest(t, "GET", url+"/metrics", "").body, `freshet_client_load_seconds_count{cache="public"} 1`)

	r.Exec("UPDATE products SET name = 'urn' WHERE id = 1")
	require.Equal(t, http.StatusNoContent, sendRequest(t, "POST", caches+"product/sync", "").status)
	const urn = `{"id":1,"name":"urn"}`
	assert.JSONEq(t, urn, sendRequest(t, "GET", caches+"product?id=1", "", "If-None-Match", tag).body)
	require.NoError(t, r.Redis.Set(t.Context(), "product:1", "{corrupt}", 0).Err())
	assert.JSONEq(t, `{"results":[{"found":true,"value":`+urn+`},{"found":false}]}`,
		sendRequest(t, "POST", caches+"product/batch", `{"keys":[{"id":1},{"id":"9"}]}`).body)
	assert.Equal(t, http.StatusNoContent, sendRequest(t, "POST", caches+"product/evict?id=1", "").status)
	assert.Equal(t, []string{"product:2"}, r.FilterCachedKeys("product:1", "product:2"))

	for _, c := range []struct {
		method, path, body string
		status             int
		expected           string
	}{
		{"GET", "product?id=9", "", 404, `"code":"not_found"`},
		{"GET", "nothing?id=1", "", 404, `"code":"unknown_cache"`},
		{"GET", "product/1", "", 400, `"code":"unknown_route"`},
		{"GET", "product/evict?id=1", "", 400, `"code":"unknown_route"`},
		{"POST", "product/batch", `[1]`, 400, `the array near byte`},
		{"GET", "own?id=1", "", 400, `"code":"not_stored"`},
		{"GET", "product?id=x", "", 400, `"parameter":"id"`},
		{"GET", "product?id=1&id=2", "", 400, `"parameter":"id"`},
		{"GET", "product?id=1&sku=2", "", 400, `"parameter":"sku"`},
		{"GET", "product?id=%zz", "", 400, `"code":"bad_request"`},
		{"POST", "product/evict", "", 400, `"parameter":"id"`},
		{"POST", "product/batch", `{"keys":[{"id":1},{"id":null}]}`, 400, `keys[1]`},
		{"POST", "product/batch", `{"keys":[{"id":1,"id":2}]}`, 400, `\"id\" is given more than once`},
		{"PATCH", "product?id=1", `{"increment":{"n":1,"\u006e":2}}`, 400, `\"n\" is given more than once`},
		{"PATCH", "product?id=1", `{"set":{"a":1},"Set":{"a":2}}`, 400, `\"Set\" is given more than once`},
		{"PATCH", "product?id=1", "{\"set\":{\"a\":\"caf\xe9\"}}", 400, `not valid Unicode`},
		{"PATCH", "product?id=1", `{"set":{"a":"\ufffd\ud83d"}}`, 400, `not valid Unicode`},
		{"PATCH", "product?id=1", `{"set":{"a":[{"k":"\uFFFD�"},{"k":"\ud83d\ude00\\ud83d","K":1e999}],"b":"a"}}`, 400, `"code":"not_writable"`},
		{"POST", "product/batch", `{}`, 400, `needs keys`},
		{"POST", "product/batch", `{"keys":[]} {}`, 400, `more follows`},
		{"POST", "product/batch", `{"keys":[` + strings.Repeat(`{"id":1},`, 1000) + `{"id":1}]}`, 413, `at most 1000`},
		{"POST", "product/batch", strings.Repeat(" ", 1<<20+1), 413, `"code":"too_large"`},
	} {
		got := sendRequest(t, c.method, caches+c.path, c.body)
		assert.Equal(t, c.status, got.status, c.path)
		assert.Contains(t, got.body, c.expected)
		assert.Equal(t, "no-store", got.header.Get("Cache-Control"))
	}

	r.Exec("RENAME TABLE products TO gone")
	require.Equal(t, http.StatusNoContent, sendRequest(t, "POST", caches+"product/evict?id=1", "").status)
	stale := sendRequest(t, "GET", caches+"product?id=1", "")
	assert.JSONEq(t, urn, stale.body)
	assert.Equal(t, []string{"true", "no-store"}, []string{stale.header.Get("Freshet-Stale"), stale.header.Get("Cache-Control")})
	assert.Equal(t, http.StatusServiceUnavailable, sendRequest(t, "GET", caches+"product?id=1", "", "Cache-Control", "max-stale=0").status)
}

func TestRepeatedKeyOfABatchIsNotStale(t *testing.T) {
	t.Parallel()
	r, url := startWorker(t)
	for _, name := range []string{"a", "b", "c", "d"} { // each iteration leaves a stale copy for the next
		r.Exec("UPDATE products SET name = '" + name + "' WHERE id = 1")
		r.WaitUntilApplied()
		result := `{"found":true,"value":{"id":1,"name":"` + name + `"}}`
		require.JSONEq(t, `{"results":[`+strings.Repeat(result+",", 9)+result+`]}`,
			sendRequest(t, "POST", url+"/v1/caches/product/batch", `{"keys":[`+strings.Repeat(`{"id":1},`, 9)+`{"id":1}]}`).body)
	}
}

func TestBatchOfLargeValuesIsRefusedBeforeAllAreRead(t *testing.T) {
	t.Parallel()
	r, url := startWorker(t)
	batch := func(keys string) httpResponse {
		return sendRequest(t, "POST", url+"/v1/caches/product/batch", `{"keys":[`+keys+`{"id":9}]}`)
	}
	assert.JSONEq(t, `{"results":[`+strings.Repeat(`{"found":true,"value":{"id":1,"name":"kettle"}},`, 20)+`{"found":false}]}`,
		batch(strings.Repeat(`{"id":1},`, 20)).body)

	r.Exec("UPDATE products SET name = REPEAT('x', 1 << 20) WHERE id = 2")
	r.WaitUntilApplied()
	assert.Equal(t, http.StatusRequestEntityTooLarge, batch(strings.Repeat(`{"id":2},`, 200)).status)
	assert.Contains(t, sendRequest(t, "GET", url+"/metrics", "").body, `freshet_client_reads_total{cache="product",result="missing"} 0`, "the last key is not reached")
}

func TestCrossSiteRequestsAreRejectedWithoutToken(t *testing.T) {
	t.Parallel()
	_, url := startWorker(t)
	for status, cases := range map[int][][]string{
		http.StatusOK: {{"Host", "localhost:8470"}, {"Host", "[::1]"}, {"Origin", url, "Sec-Fetch-Site", "same-origin"}},
		http.StatusForbidden: {
			{"Host", "rebound.example"}, {"Host", "localhost.example:8470"}, {"Origin", "http://localhost:3000"}, {"Origin", "null"},
			{"X-Forwarded-For", "203.0.113.9"}, {"Forwarded", "for=203.0.113.9"}, {"Via", "1.1 proxy"},
			{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site", "Sec-Fetch-Dest", "document"},
		},
	} {
		for _, headers := range cases {
			assert.Equal(t, status, sendRequest(t, "GET", url+"/v1/caches/product?id=1", "", headers...).status, headers)
		}
	}
}

func TestTokenAuthentication(t *testing.T) {
	t.Parallel()
	_, url := startWorker(t, func(o *worker.Options) { o.Config.HTTP.Token = "secret" })
	const basic = "Basic OnNlY3JldA=="
	for status, cases := range map[int][][]string{
		http.StatusNoContent:    {{"Authorization", "Bearer secret", "Host", "cache.example"}, {"Authorization", basic}},
		http.StatusUnauthorized: {{}, {"Authorization", "Bearer secre"}, {"Authorization", "secret"}},
		http.StatusForbidden:    {{"Authorization", basic, "Origin", "http://other.example"}},
	} {
		for _, headers := range cases {
			assert.Equal(t, status, sendRequest(t, "POST", url+"/v1/caches/product/evict?id=1", "", headers...).status, headers)
		}
	}
	assert.Equal(t, http.StatusOK, sendRequest(t, "GET", url+"/healthz", "").status)
}
