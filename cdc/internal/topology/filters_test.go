package topology

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/schema"
)

func TestReplicationFilters(t *testing.T) {
	table := schema.Name{Schema: "shop", Table: "order_items"}
	for options, expected := range map[string]bool{
		"do_db=a,shop": true, "do_db=a": false, "ignore_db=shop": false, "do_db=shop ignore_db=shop": true,
		"do_table=shop.order_items wild_ignore_table=%.%": true, "do_table=shop.users": false, "ignore_table=shop.order_items": false,
		`wild_do_table=sho_.order\_%`: true, `wild_do_table=shop.orde\_%`: false, "wild_do_table=shop.order": false,
		"wild_ignore_table=mysql.%": true, "wild_ignore_table=%.%items": false, "do_db=a do_table=shop.order_items": false,
	} {
		fields := map[string]string{}
		for option := range strings.FieldsSeq(options) {
			name, value, _ := strings.Cut(option, "=")
			fields["replicate_"+name] = value
		}
		assert.Equal(t, expected, parseFilters(fields).acceptsTable(table), options)
	}
}

func FuzzMatchLike(f *testing.F) {
	f.Add(`a\b_%.(`)
	f.Fuzz(func(t *testing.T, text string) {
		text = strings.ToValidUTF8(text, "")
		require.True(t, matchLike(regexp.MustCompile(`[\\%_]`).ReplaceAllString(text, `\$0`), text))
	})
}
