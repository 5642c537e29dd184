package writeback_test

import (
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/fixture"
)

func TestTheManualsExamples(t *testing.T) {
	page, err := os.ReadFile("../docs/write-back.md")
	require.NoError(t, err)
	find := func(pattern string) []string {
		found := regexp.MustCompile(pattern).FindStringSubmatch(string(page))
		require.NotNil(t, found, pattern)
		return found[1:]
	}
	s := newDeployment(t, fixture.Options{Config: find("(?s)```yaml\n(.*?)```")[0]})
	worker := s.StartWorker()
	request := find(`PATCH /v1/caches/(\S+)\nIdempotency-Key: (\S+)\n\n(.+)`)
	for range 2 {
		assert.Equal(t, "204", sendPatch(t, worker, request[0], request[2], request[1]))
		assert.JSONEq(t, `{"id":7,"title":"x","views":1}`, fetchBody(t, worker.URL+"/v1/caches/"+request[0]))
	}
	metrics := fetchBody(t, worker.URL+"/metrics")
	for _, name := range regexp.MustCompile(`freshet_writeback_\w+`).FindAllString(string(page), -1) {
		assert.Contains(t, metrics, name+`{cache="article"}`)
	}
	worker.Stop()
	assert.Equal(t, article{ID: 7, Views: 1, Stock: 10, Title: "x"}, s.selectArticle(7))
}
