package refresher

import (
	"context"
	"time"
)

// Reload is the function that each run calls.
type Reload = func(ctx context.Context, cache string) (int64, error)

// InstallFakes replaces the refresher's clock with now and its reload function with the result of wrap. Runs then
// time out at their next tick.
func (r *Refresher) InstallFakes(now func() time.Time, wrap func(Reload) Reload) {
	r.now, r.reload, r.minRunTimeout = now, wrap(r.reload), 0
}

var Parse = parseSchedule
