package kafka

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/schema"
)

func TestCoverageOfTopics(t *testing.T) {
	env := newEnvironment(t)
	env.db.MustExec("CREATE TABLE other (id INT)")
	const covered, uncertain, missing = "covered", "uncertain", "missing"
	for consume, expected := range map[string]string{
		"{topics: [a.b.DB.items], format: debezium}":                                         covered,
		"{topics: [rows], format: maxwell, table: items}":                                    covered,
		"{topics: [a.DB.other, routed], format: debezium}":                                   covered,
		"{topics: [a, a.DB.all_shards], format: debezium}":                                   covered,
		"{topics: [a.DB.other], format: debezium}, {topics: [rows], format: canal}":          covered,
		"{topics: [a.DB.other], format: debezium}, {topics: [events], format: freshet}":      uncertain,
		"{topics: [a.DB.other], format: debezium}":                                           missing,
		"{topics: [a, a.transaction, __debezium-heartbeat.a, a.DB.other], format: debezium}": missing,
		"{topics: [rows], format: debezium, table: other}":                                   missing,
	} {
		topics, err := parseTopics(env.buildConfig("consume: ["+strings.ReplaceAll(consume, "DB", env.database)+"]"), nil)
		require.NoError(t, err)
		result, err := readCoverage(t.Context(), env.db, topics, []schema.Name{{Schema: env.database, Table: "items"}})
		require.NoError(t, err)
		assert.Equal(t, expected == covered, len(result.uncoveredTables) == 0, consume)
		assert.Equal(t, expected == missing, result.isIncomplete(), consume)
	}
}
