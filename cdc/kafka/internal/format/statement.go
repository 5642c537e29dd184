package format

import (
	"slices"

	"github.com/freshet-cache/freshet/cdc/internal/ddl"
	"github.com/freshet-cache/freshet/internal/schema"
)

// decodeStatement reads DDL, or a write that was logged without its rows.
func (d *Decoder) decodeStatement(database, sql []byte) {
	d.hasOtherTables = true
	effect := ddl.Classify(string(database), string(sql))
	for _, change := range effect.Changes {
		if d.isRelevant(change.Scope) {
			d.result.AddInvalidation(change.Op, change.Scope, change.Reason, change.Detail)
		}
	}
	d.result.NeedsReload = d.result.NeedsReload || effect.NeedsReload && slices.ContainsFunc(effect.Scopes, d.isRelevant)
}

func (d *Decoder) isRelevant(scope schema.Name) bool {
	return scope.Table == "" || d.tables.Watches(scope)
}
