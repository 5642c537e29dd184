package invalidator

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/invalidator/internal/routing"
)

// Past either limit, sweeping is cheaper than looking up.
const (
	maxLookupRows   = 10_000 // changed rows in one batch, for one dependency
	maxLookupFanOut = 50_000 // keys that those rows resolve to
)

// lookupWork holds the distinct changed rows of each dependency.
type lookupWork map[*routing.Target]map[string][]string

func (s *session) requestLookups(c *routing.Cache, holds progressHolds, lookups map[*routing.Target]*routing.Tuples) {
	for t, packed := range lookups {
		s.lookupQueue.enqueue(c, holds, packed.Count, func(w *lookupWork) {
			if *w == nil {
				*w = lookupWork{}
			}
			if (*w)[t] == nil {
				(*w)[t] = map[string][]string{}
			}
			packed.ForEach(len(t.InputIndexes), func(row []string) {
				if len((*w)[t]) <= maxLookupRows {
					(*w)[t][fmt.Sprintf("%q", row)] = slices.Clone(row)
				}
			})
		})
	}
}

// runLookups queries MySQL for the keys that depend on the changed rows, and dispatches them.
func (s *session) runLookups(ctx context.Context, tasks map[int]*task[lookupWork]) error {
	r := &s.lookupRouter
	r.SetRules(s.rules.Load())
	for _, task := range tasks {
		for t, rows := range task.work {
			found, err := catalog.LookupResult{}, catalog.ErrFanOut
			if len(rows) <= maxLookupRows {
				found, err = t.Lookup.Run(ctx, t.Captures, slices.Collect(maps.Values(rows)), maxLookupFanOut)
			}
			switch {
			case errors.Is(err, catalog.ErrFanOut):
				r.InvalidateTarget(t, cdc.Overflow, "a lookup exceeds the limit on changed rows or returned keys")
			case err != nil:
				r.InvalidateTarget(t, cdc.LookupFailed, err.Error())
			default:
				r.AddLookupResult(t, found)
			}
		}
		invalidations := r.TakeInvalidations()
		if task.pending.heartbeat != nil {
			s.scheduleFinalPass(invalidations, task.pending.checkpoint, time.Now())
		}
		if err := s.dispatch(ctx, invalidations, task.pending.progressHolds, false); err != nil {
			return err
		}
	}
	return nil
}
