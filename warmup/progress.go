package warmup

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"time"

	"github.com/freshet-cache/freshet/internal/bulk"
	"github.com/freshet-cache/freshet/internal/config"
)

const (
	jobName        = "warm"
	progressFormat = 1
)

// progressRecord is the progress of one cache's warm-up, as stored in its bookmark in Redis.
type progressRecord struct {
	Format int `json:"format"`
	// Generation and Settings are the cache's generation and hashSettings when the warm-up began.
	Generation string `json:"generation"`
	Settings   string `json:"settings"`

	Cursor   string    `json:"cursor,omitempty"`
	Finished time.Time `json:"finished,omitzero"`
	bulk.Counts
}

// hashSettings returns a hash that changes when the cache's warm set or the format of its values changes.
func hashSettings(cache *config.Cache) string {
	selection, _ := bulk.GetWarmSet(cache)
	selection.Rate = 0
	sum := sha256.Sum256([]byte(cache.Fingerprint() + encodeJSON(selection)))
	return hex.EncodeToString(sum[:8])
}

// decodeProgress returns false unless text is a valid record for settings.
func decodeProgress(text, settings string) (b progressRecord, ok bool) {
	err := json.Unmarshal([]byte(text), &b)
	return b, err == nil && b.Format == progressFormat && b.Settings == settings
}

func encodeJSON(v any) string {
	text, _ := json.Marshal(v) // these types always encode
	return string(text)
}
