package invalidator

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/keys"
	"github.com/freshet-cache/freshet/invalidator/internal/routing"
)

func FuzzDecodeFinalEntry(pattern *testing.F) {
	template, err := keys.Parse("user:{id}:{page}")
	require.NoError(pattern, err)
	c := &routing.Cache{Cache: &catalog.Cache{Cache: &config.Cache{Name: "pages", Key: template.String()}, Template: template}}
	decode := func(entry []byte) (names []string) {
		work := map[*routing.Cache]*finalWork{c: {}}
		decodeFinalEntry(string(entry), []*routing.Cache{c}, work)
		for _, pattern := range work[c].patterns {
			names = append(names, pattern.String())
		}
		return work[c].exactKeys.AppendKeys(names, template)
	}

	var seed finalWork
	seed.exactKeys.Add([]string{"7", "1"})
	seed.add(&routing.Tuples{}, []routing.Pattern{{KeyPattern: template.KeyPattern([]string{"8", ""}, 1)}})
	entry := packFinalEntries(map[int]*task[finalWork]{0: {cache: c, work: seed}})[0].encode()
	require.Equal(pattern, []string{"user:8:*", "user:7:1"}, decode(entry))
	pattern.Add(entry)
	pattern.Fuzz(func(_ *testing.T, entry []byte) { decode(entry) })
}
