package invalidator

import (
	"bytes"
	"crypto/rand"
	"encoding/gob"
	"slices"
	"strings"
	"time"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/keys"
	"github.com/freshet-cache/freshet/invalidator/internal/routing"
)

// finalEntryBytes is the target size of an entry, which bounds how long Redis is
// busy with one.
const finalEntryBytes = 64 << 10

// finalEntry is one entry of the final-pass queue. It is stored in gob, under the
// version that the queue's name ends in.
type finalEntry struct {
	ID    string // distinguishes entries that have the same keys
	Parts []finalPart

	due       time.Time
	byteCount int
}

// finalPart holds keys and patterns of one cache. Its field names are stored in Redis.
type finalPart struct {
	Cache, Template string
	KeyCount        int
	KeyData         []byte // in the encoding of routing.Tuples
	Families        []finalPattern
}

type finalPattern struct {
	Bound keys.Mask
	Texts []string
}

func (p *finalPart) countItems() int { return p.KeyCount + len(p.Families) }

// packFinalEntries consumes tasks and packs their work into entries of about finalEntryBytes.
// Caches share an entry only if they have the same final_pass.
func packFinalEntries(tasks map[int]*task[finalWork]) (entries []*finalEntry) {
	currentEntries := map[time.Duration]*finalEntry{}
	for _, t := range tasks {
		c := t.cache
		add := func(part finalPart, size int) {
			size += len(c.Name) + len(c.Key)
			e := currentEntries[c.FinalPass]
			if e == nil || e.byteCount+size > finalEntryBytes {
				e = &finalEntry{ID: rand.Text()}
				currentEntries[c.FinalPass], entries = e, append(entries, e)
			}
			part.Cache, part.Template = c.Name, c.Key
			e.Parts, e.byteCount = append(e.Parts, part), e.byteCount+size
			if t.work.due.After(e.due) {
				e.due = t.work.due
			}
		}
		for exactKeys := t.work.exactKeys; exactKeys.Count > 0; {
			chunk := exactKeys.TakeFirst(max(1, exactKeys.Count*finalEntryBytes/max(1, len(exactKeys.Data))), len(c.Template.Placeholders()))
			add(finalPart{KeyCount: chunk.Count, KeyData: chunk.Data}, len(chunk.Data))
		}
		for id, pattern := range t.work.patterns {
			add(finalPart{Families: []finalPattern{{id.Bound, pattern.Texts()}}}, len(id.ID)+16)
		}
	}
	return entries
}

func (e *finalEntry) encode() []byte {
	var buffer bytes.Buffer
	buffer.Grow(e.byteCount + 512)
	_ = gob.NewEncoder(&buffer).Encode(e) // these types always encode
	return buffer.Bytes()
}

// decodeFinalEntry adds the keys and patterns of an encoded entry to work, and returns the names
// of their caches. It skips malformed data, and caches that were removed or whose key template
// changed.
func decodeFinalEntry(text string, caches []*routing.Cache, work map[*routing.Cache]*finalWork) (cacheNames []string) {
	var e finalEntry
	if gob.NewDecoder(strings.NewReader(text)).Decode(&e) != nil {
		return nil
	}
	for _, part := range e.Parts {
		i := slices.IndexFunc(caches, func(c *routing.Cache) bool { return c.Name == part.Cache && c.Key == part.Template })
		if i < 0 {
			continue
		}
		c := caches[i]
		cacheNames = append(cacheNames, c.Name)
		if work[c] == nil {
			work[c] = &finalWork{}
		}
		if exactKeys, ok := routing.ParseTuples(part.KeyData, part.KeyCount, len(c.Template.Placeholders())); ok {
			work[c].exactKeys.Extend(&exactKeys)
		}
		for _, stored := range part.Families {
			if pattern, ok := c.Template.RestorePattern(stored.Texts, stored.Bound); ok && pattern.MatchesTemplate() {
				work[c].add(&routing.Tuples{}, []routing.Pattern{{KeyPattern: pattern, Reason: cdc.Unbound}})
			}
		}
	}
	return cacheNames
}
