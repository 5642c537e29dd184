package invalidator

import (
	"context"
	"slices"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/workerstate"
	"github.com/freshet-cache/freshet/invalidator/internal/routing"
)

// scheduleConfigSweeps returns a function that sweeps each cache with changed settings a second
// time. A reader with the old settings keeps storing old-format values until it reads the new
// heartbeat, which may be after the initial sweep. The cache's heartbeat is held until this sweep
// ends, so that no reader with the new settings trusts those values.
//
// If Redis has no checkpoint to compare with, the readers' registrations identify the changed caches.
func (s *session) scheduleConfigSweeps(ctx context.Context) func(context.Context) error {
	conflicting, _ := s.opts.Store.State.FindConflictingReaders(ctx) // a Redis failure ends the session anyway
	start := s.progress.getSnapshot()
	pending := map[int]*pendingWork{} // by cache index
	for _, sweep := range s.initialSweeps {
		for _, i := range sweep.cacheIndexes {
			if name := s.opts.Config.Caches[i].Name; sweep.reason == cdc.ConfigChange || slices.Contains(conflicting, name) {
				pending[i] = s.progress.addPending(pending[i], name, progressHolds{checkpoint: start, heartbeat: start, emptiesCache: true})
			}
		}
	}
	return func(ctx context.Context) error {
		if len(pending) == 0 || !idle.Sleep(ctx, workerstate.MaxCoverageAge) {
			return nil
		}
		for i, work := range pending {
			c := s.rules.Load().Caches[i]
			s.requestSweep(c, work.progressHolds, []routing.Pattern{{KeyPattern: routing.MatchAllKeys(c.Cache), Reason: cdc.ConfigChange, Detail: "readers may have stored values with the previous settings"}})
			s.progress.completePending(work)
		}
		return nil
	}
}
