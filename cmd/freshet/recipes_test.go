package main_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/fixture"
)

// newRecipeFixture returns a fixture with the caches of the framework section in docs/recipes.md.
func newRecipeFixture(t *testing.T, framework string) *fixture.Deployment {
	caches := findSectionExample(t, "recipes.md", framework, "yaml")
	return fixture.New(t, fixture.Options{Schema: readExamples(t, "recipes.md", "sql")[0], Config: caches})
}

func TestRecipes(t *testing.T) {
	t.Parallel()
	for _, framework := range []string{"Django", "Laravel", "Spring Cache", "go-zero"} {
		r := newRecipeFixture(t, framework)
		var keys, unaffectedKeys []string
		for _, comment := range regexp.MustCompile(`(?m)#.* "(.*)"$`).FindAllStringSubmatch(r.Config, -1) {
			keys = append(keys, comment[1])
			otherKey := strings.NewReplacer(":7", ":8", " 7", " 8", ":3", ":4", "ann", "bob").Replace(comment[1])
			if otherKey != comment[1] {
				unaffectedKeys = append(unaffectedKeys, otherKey)
			}
		}
		require.Len(t, keys, len(r.LoadConfig().Caches), framework)
		w := r.StartWorker()
		r.SetStaleKeys(append(keys, unaffectedKeys...)...)
		r.Exec("UPDATE users SET email = 'anne@example.com' WHERE id = 7")
		r.WaitUntilApplied()
		require.Equal(t, unaffectedKeys, r.FilterCachedKeys(append(keys, unaffectedKeys...)...), framework)
		w.Stop()
	}
}
