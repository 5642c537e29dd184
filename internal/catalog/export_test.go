package catalog

import (
	"time"
)

// LookupsPerStatement is exported for the tests.
const LookupsPerStatement = lookupsPerStatement

// ExpireFormerTypes backdates the last change of the key's types by their retention period.
func (c *Cache) ExpireFormerTypes() { c.types.changedAt = time.Now().Add(-formerTypesRetention) }
