package worker

import (
	"context"
	"encoding/json"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/idle"
)

// keyTypesBookmark stores the catalog.KeyTypes of the caches that a leader last ran. The suffix is the format's
// version.
const keyTypesBookmark = "types:1"

func (s *Setup) loadKeyTypes(ctx context.Context) (types catalog.KeyTypes, err error) {
	text, err := s.Store.State.Bookmark(ctx, keyTypesBookmark)
	if err != nil || text == "" {
		return nil, err
	}
	err = json.Unmarshal([]byte(text), &types)
	return types, err
}

// saveKeyTypes writes keyTypesBookmark periodically, because the schema can change and Redis can be flushed.
func (w *Worker) saveKeyTypes(ctx context.Context) error {
	for isRunning := true; isRunning; isRunning = idle.Sleep(ctx, schemaRetryInterval) {
		text, err := json.Marshal(w.Catalog.KeyTypes())
		if err != nil {
			return err
		}
		_ = w.Store.State.SetBookmark(ctx, keyTypesBookmark, string(text)) // the invalidator logs Redis outages
	}
	return nil
}
