package loader

import (
	"fmt"
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/catalogtest"
)

func TestDocumentedTypeTable(t *testing.T) {
	page, err := os.ReadFile("../../docs/values.md")
	require.NoError(t, err)
	rows := regexp.MustCompile("(?m)^\\| `([^`]+)` \\| `([^`]+)` \\| `([^`]+)` \\|(?: `([^`]+)`)? \\|$").FindAllStringSubmatch(string(page), -1)
	require.Len(t, rows, 17)

	f := catalogtest.New(t, "")
	for i, row := range rows {
		columnType, literal, json, key := row[1], row[2], row[3], row[4]
		f.Exec(fmt.Sprintf("SET sql_mode = ''; CREATE TABLE t%d (id INT PRIMARY KEY, v %s); INSERT INTO t%[1]d VALUES (1, %[3]s)", i, columnType, literal))
		table := fmt.Sprint("table: t", i)
		assert.Equal(t, []string{`{"v":` + json + "}"}, loadTexts(f, f.OpenCache(`key: "k:{id}"`, table, "store: json", "columns: [v]"), "1"))
		if key != "" {
			assert.Equal(t, []string{"k:" + key}, listKeys(f, f.OpenCache(`key: "k:{v}"`, table), "", 9))
		}
	}
}
