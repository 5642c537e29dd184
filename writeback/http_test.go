package writeback_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/fixture"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func sendRequest(t *testing.T, method, url, body, key string) (int, string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	require.NoError(t, err)
	request.Header.Set("Idempotency-Key", key)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(text)
}

func fetchBody(t *testing.T, url string) string {
	_, text := sendRequest(t, http.MethodGet, url, "", "")
	return text
}

// sendPatch returns the status and any error's code.
func sendPatch(t *testing.T, worker *fixture.Worker, target, body, key string) string {
	status, text := sendRequest(t, http.MethodPatch, worker.URL+"/v1/caches/"+target, body, key)
	var problem struct{ Code string }
	_ = json.Unmarshal([]byte(text), &problem)
	return strings.TrimSpace(fmt.Sprint(status, " ", problem.Code))
}

func TestPatch(t *testing.T) {
	s := newDeployment(t, fixture.Options{Config: articleCache + "  plain: {key: 'plain:{id}', table: articles}\n"})
	worker := s.StartWorker()
	const write = `{"set":{"title":"x"},"increment":{"views":9007199254740993}}`
	for range 2 {
		assert.Equal(t, "204", sendPatch(t, worker, "article?id=7", write, "once"))
		assert.Contains(t, fetchBody(t, worker.URL+"/v1/caches/article?id=7"), `"title":"x","note":null,"views":9007199254740993,`)
	}
	worker.Stop()
	worker = s.StartWorker()
	for _, c := range [][4]string{
		{"204", "article?id=7", write, "once"},
		{"422 key_reused", "article?id=8", write, "once"},
		{"404 not_found", "article?id=404", write},
		{"400 bad_parameter", "article?id=x", write},
		{"400 bad_parameter", "article?id=7", write, strings.Repeat("k", 256)},
		{"400 bad_write", "article?id=7", `{"set":{"id":1}}`},
		{"400 bad_write", "article?id=7", `{"set":{"title":{}}}`},
		{"400 bad_write", "article?id=7", `{"set":{"title":5}}`},
		{"400 bad_write", "article?id=7", `{"increment":{"views":null}}`},
		{"400 bad_write", "article?id=7", `{"increment":{"stock":-11}}`},
		{"400 bad_write", "article?id=7", `{}`},
		{"400 bad_request", "article?id=7", `{"add":{}}`},
		{"400 not_writable", "plain?id=7", write},
	} {
		assert.Equal(t, c[0], sendPatch(t, worker, c[1], c[2], c[3]), c)
	}
	worker.Stop()
	assert.EqualValues(t, 9007199254740993, s.queryInt("SELECT SUM(views) FROM articles"))
}

func TestCommands(t *testing.T) {
	runOnEachMySQL(t, func(t *testing.T, server *testenv.MySQL) {
		s := newDeployment(t, fixture.Options{MySQL: server})
		expect := func(code int, expected, args string) string {
			t.Helper()
			command := exec.CommandContext(s.ctx, testenv.FreshetBinary(t), append(strings.Fields(args), "--config", s.ConfigPath)...)
			out, _ := command.CombinedOutput()
			assert.Equal(t, code, command.ProcessState.ExitCode(), "%s", out)
			assert.Contains(t, string(out), expected)
			return string(out)
		}
		s.Exec("DROP TABLE freshet_logs, freshet_ledger, freshet_dead_letters, freshet_migrations")
		expect(1, "run `freshet migrate`", "check")
		sql, _, _ := strings.Cut(expect(0, "CREATE TABLE", "migrate --print"), "\n-- The worker")
		s.Exec(sql)
		expect(0, "", "check")
		expect(0, "applied 00001", "migrate")
		expect(0, `{"applied":[]}`, "migrate --json")

		s.addViews(1, 1)
		s.setTitle(2, "rude")
		s.addViews(3, 1)
		s.Exec("DELETE FROM articles WHERE id = 3")
		expect(0, `"writes":3,"rows":1,"statements":1,"dead_letters":2`, "writeback flush --json")
		expect(0, "polite", "writeback dead list")
		expect(0, `"more":true`, "writeback dead list --json --limit 1")
		s.Exec("INSERT INTO articles (id) VALUES (3)")
		expect(1, "retried 1 of 2", "writeback dead retry --all")
		expect(2, "--all", "writeback dead drop")
		expect(1, "no such dead letter", "writeback dead drop 99")
		expect(0, "dropped 1 of 1", "writeback dead drop --all")
		expect(0, "no dead letters", "writeback dead list")
		assert.EqualValues(t, 2, s.queryInt("SELECT SUM(views) FROM articles"))
	})
}
