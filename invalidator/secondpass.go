package invalidator

import (
	"maps"
	"slices"
	"time"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/invalidator/internal/routing"
)

const (
	// secondPassResolution is the width of a timer bucket. Second passes that are due in the same
	// bucket run together at its end.
	secondPassResolution = 25 * time.Millisecond
	// maxSecondPassBytes bounds the scheduled invalidations. Above it, the session pauses consuming changes.
	maxSecondPassBytes = 12 << 20
	// maxSecondPassDelay is how long a second pass is deferred for a backlog of first passes, whose
	// keys are certainly stale.
	maxSecondPassDelay = 2 * time.Second
	// longSecondPassThreshold is the longest second_pass for which consumption may pause.
	// Invalidations with a longer one may use half of maxSecondPassBytes, and beyond that are replaced
	// by sweeps.
	longSecondPassThreshold = 5 * time.Second
)

// secondPass repeats each invalidation second_pass after its commits became visible. That corrects
// an application that takes no lease: it may have read a row just before the commit and stored it
// just after the first pass.
type secondPass struct {
	progress      *progressTracker
	start         time.Time
	buckets       map[time.Duration]*timerBucket // by due time, as an offset from start
	nextDue       time.Duration                  // the smallest key of buckets
	timer         *time.Timer
	byteCount     int
	lagging       bool              // the last batch arrived long after its commits became visible
	sweepDueTimes map[int]time.Time // by cache index: when the last sweep that replaces invalidations is due
}

type timerBucket struct {
	invalidations []*routing.CacheInvalidation
	pending       []*pendingWork // the bucket's own, then one per invalidation that empties a cache
}

func newSecondPass(progress *progressTracker) *secondPass {
	return &secondPass{
		progress: progress, start: time.Now(), timer: time.NewTimer(0),
		buckets: map[time.Duration]*timerBucket{}, sweepDueTimes: map[int]time.Time{},
	}
}

// schedule must be called before the first pass of invalidations. It skips those whose second pass
// is already due, since the first pass then serves as both.
func (p *secondPass) schedule(invalidations []*routing.CacheInvalidation, checkpointHold *progressSnapshot, visibleAt time.Time) {
	now := time.Now()
	p.lagging = len(invalidations) > 0 && now.Sub(visibleAt) > maxSecondPassDelay/2
	for _, invalidation := range invalidations {
		due := visibleAt.Add(invalidation.Cache.SecondPass)
		if !due.After(now) {
			continue
		}
		if c := invalidation.Cache; c.SecondPass > longSecondPassThreshold && p.byteCount > maxSecondPassBytes/2 && !invalidation.EmptiesCache {
			if !due.After(p.sweepDueTimes[c.Index]) {
				continue // the scheduled sweep covers it, and holds an earlier checkpoint
			}
			due = due.Add(c.SecondPass)
			p.sweepDueTimes[c.Index] = due
			invalidation = &routing.CacheInvalidation{Cache: c, EmptiesCache: c.OnChange == config.Mirror}
			invalidation.Patterns.Add(c.Cache, routing.Pattern{KeyPattern: routing.MatchAllKeys(c.Cache), Reason: cdc.Overflow})
		}
		dueOffset := due.Sub(p.start).Truncate(secondPassResolution) + secondPassResolution
		bucket := p.buckets[dueOffset]
		if bucket == nil {
			bucket = &timerBucket{pending: []*pendingWork{p.progress.addPending(nil, "", progressHolds{checkpoint: checkpointHold})}}
			if len(p.buckets) == 0 || dueOffset < p.nextDue {
				p.setTimer(dueOffset)
			}
			p.buckets[dueOffset] = bucket
		}
		if invalidation.EmptiesCache {
			bucket.pending = append(bucket.pending, p.progress.addPending(nil, invalidation.Cache.Name, progressHolds{checkpoint: checkpointHold, emptiesCache: true}))
		}
		bucket.invalidations, p.byteCount = append(bucket.invalidations, invalidation), p.byteCount+invalidation.EstimateBytes()
	}
}

func (p *secondPass) setTimer(dueOffset time.Duration) {
	p.nextDue = dueOffset
	p.timer.Reset(time.Until(p.start.Add(dueOffset)))
}

func (p *secondPass) isFull() bool { return p.byteCount > maxSecondPassBytes }

// getTimerChannel returns a channel that fires when dispatchDue has work, or nil if none is scheduled.
func (p *secondPass) getTimerChannel() <-chan time.Time {
	if len(p.buckets) == 0 {
		return nil
	}
	return p.timer.C
}

// dispatchDue dispatches the invalidations of the earliest bucket, or a part of a large bucket.
func (p *secondPass) dispatchDue(dispatch func([]*routing.CacheInvalidation, progressHolds) error) error {
	if p.lagging && !p.isFull() && time.Since(p.start) < p.nextDue+maxSecondPassDelay {
		p.timer.Reset(secondPassResolution)
		return nil
	}
	bucket, count := p.buckets[p.nextDue], 0
	for size := 0; count < len(bucket.invalidations) && size < maxSecondPassBytes/64; count++ {
		size, p.byteCount = size+bucket.invalidations[count].EstimateBytes(), p.byteCount-bucket.invalidations[count].EstimateBytes()
	}
	if err := dispatch(bucket.invalidations[:count], bucket.pending[0].progressHolds); err != nil {
		return err
	}
	bucket.invalidations = slices.Delete(bucket.invalidations, 0, count)
	if len(bucket.invalidations) == 0 {
		delete(p.buckets, p.nextDue)
		for _, work := range bucket.pending {
			p.progress.completePending(work)
		}
	}
	if len(p.buckets) > 0 {
		p.setTimer(slices.Min(slices.Collect(maps.Keys(p.buckets))))
	}
	return nil
}
