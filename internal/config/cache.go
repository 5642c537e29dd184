package config

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"math/rand/v2"
	"time"
)

// Store is the format in which Freshet stores a cache's values. It is empty if the application
// writes the values itself.
type Store string

// The storage formats.
const (
	JSON Store = "json"
	Hash Store = "hash"
)

// OnChange is the action that the worker applies to a row's keys when the row changes.
type OnChange string

// The values of on_change.
const (
	Evict   OnChange = "evict"
	Refresh OnChange = "refresh" // reload the key if it is cached
	Mirror  OnChange = "mirror"  // keep every row loaded
)

// defaultFinalPass is the default final_pass of a cache that has no `store` setting.
const defaultFinalPass = 30 * time.Second

// Cache is one entry under `caches`. It configures all keys of one key template.
type Cache struct {
	Name       string
	Key        string   `yaml:"key"`
	Table      string   `yaml:"table"`
	Store      Store    `yaml:"store" oneof:"json hash"`
	Columns    []string `yaml:"columns"`
	AllColumns bool     // `columns: all`
	OnChange   OnChange `yaml:"on_change" default:"evict" oneof:"evict refresh mirror"`

	TTL        time.Duration `yaml:"ttl" default:"1h" min:"1ms"` // 0 is `never`
	Jitter     float64       `yaml:"jitter" default:"0.1" min:"0" max:"0.9"`
	MissingTTL time.Duration `yaml:"missing_ttl" default:"1m"`
	SecondPass time.Duration `yaml:"second_pass" default:"2s" max:"1h"`
	FinalPass  time.Duration `yaml:"final_pass" max:"1h"` // 0 is off; see defaultFinalPass
	Bloom      bool          `yaml:"bloom"`
	Warm       *Warm         `yaml:"warm"` // `all` is the zero Warm

	Query     string           `yaml:"query"`
	One       bool             `yaml:"one"`
	Paginate  *Paginate        `yaml:"paginate"`
	Params    map[string]Param `yaml:"params"`
	DependsOn []Dependency     `yaml:"depends_on"`
	Schedule  string           `yaml:"schedule"`

	CacheControl string        `yaml:"cache_control"`
	Local        bool          `yaml:"local"`                      // also keep values in the client's memory
	StaleTTL     time.Duration `yaml:"stale_ttl"`                  // TTL of the stale copy; 0 for none
	Compress     string        `yaml:"compress" oneof:"gzip zstd"` // empty for none
	Fallback     string        `yaml:"fallback"`                   // JSON text
	WriteBack    *WriteBack    `yaml:"write_back"`

	sourceMap
}

// Warm selects the keys that warm-up loads before any client reads them.
type Warm struct {
	Where   string              `yaml:"where"`
	OrderBy string              `yaml:"order_by"`
	Limit   int                 `yaml:"limit" min:"1"` // 0 for no limit
	Params  []map[string]string `yaml:"params" text:"exact"`
	Query   string              `yaml:"query"`
	Rate    int                 `yaml:"rate" min:"1"` // keys per second; 0 for no limit
}

// Paginate names the placeholders that hold the page number, starting at 1, and the page size.
type Paginate struct {
	Page string `yaml:"page"`
	Size string `yaml:"size"`
}

// Param describes the values of one placeholder.
type Param struct {
	Type    string `yaml:"type" oneof:"int text"` // empty for the bound column's type
	Min     *int64 `yaml:"min"`
	Max     *int64 `yaml:"max"`
	Pattern string `yaml:"pattern"`
}

// Dependency maps a change in Table to the cache keys that the change makes stale.
type Dependency struct {
	Table  string            `yaml:"table"`
	Bind   map[string]string `yaml:"bind"` // placeholder to column
	Lookup string            `yaml:"lookup"`
	Watch  []string          `yaml:"watch"`
}

// WriteBack lists the columns that may be written through Redis.
type WriteBack struct {
	Set           []string      `yaml:"set"`
	Increment     []string      `yaml:"increment"`
	FlushInterval time.Duration `yaml:"every" default:"1s" min:"1ms"`
	Durability    string        `yaml:"durability" default:"durable" oneof:"durable memory"`
	MaxBacklog    int           `yaml:"max_backlog" default:"1000000" min:"1"` // in writes
}

// Fingerprint returns a hash of the settings that determine a key's value or when it is stale. The
// hash is stored in Redis, so neither the order of these settings nor the field names of Paginate,
// Param and Dependency may change.
func (c *Cache) Fingerprint() string {
	settings, _ := json.Marshal([]any{ // cannot fail for these types; sorts map keys
		c.Key, c.Table, c.Store, c.Columns, c.AllColumns, c.OnChange == Mirror,
		c.Query, c.One, c.Paginate, c.Params, c.DependsOn, c.Compress,
	})
	sum := sha256.Sum256(settings)
	return hex.EncodeToString(sum[:8])
}

// JitteredTTL returns a random TTL for one value. Jitter only shortens the TTL, so no value outlives
// c.TTL. The result is 0 for `ttl: never`, and otherwise at least one millisecond.
func (c *Cache) JitteredTTL() time.Duration {
	if c.TTL == 0 {
		return 0
	}
	jitter := time.Duration(rand.Float64() * c.Jitter * float64(c.TTL)) //nolint:gosec // spreads expiry times; not a secret
	return max(c.TTL-jitter, time.Millisecond)
}
