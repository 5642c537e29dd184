package workerstate

import "time"

const (
	// clockTolerance is how far a shard's clock may fall behind the local clock while a heartbeat is
	// unchanged.
	clockTolerance = 250 * time.Millisecond
	// maxUnconfirmedAge is the maximum age at which a heartbeat is accepted before it has been seen to
	// change. A live worker writes its heartbeats several times a second.
	maxUnconfirmedAge = 3 * time.Second
)

// requestSpan is when a request was sent and answered, by the local monotonic clock.
type requestSpan struct{ start, end time.Time }

// clockCheck detects a backward step of a shard's wall clock, for one stream. Heartbeats hold times by
// that clock, so such a step would make a dead worker's last heartbeat look recent.
type clockCheck struct {
	written     int64         // storedHeartbeat.Written
	firstSeen   time.Time     // when a reply first had that value
	firstAge    time.Duration // its age then, by the shard's clock
	steppedBack bool          // since that value was written
	// confirmed says that the heartbeat has been seen to change. Otherwise it may predate a backward step,
	// after which the clock has advanced past its time again.
	confirmed bool
}

func (r *heartbeatReader) getClockCheck(shard, stream string) *clockCheck {
	if r.clocks == nil {
		r.clocks = map[[2]string]*clockCheck{}
	}
	key := [2]string{shard, stream}
	if r.clocks[key] == nil {
		r.clocks[key] = &clockCheck{}
	}
	return r.clocks[key]
}

// acceptHeartbeat reports whether the times in a heartbeat are comparable with now. now and written are
// in microseconds by the shard's clock.
func (c *clockCheck) acceptHeartbeat(request requestSpan, now, written int64) bool {
	age := time.Duration(now-written) * time.Microsecond
	if written != c.written || c.firstSeen.IsZero() {
		*c = clockCheck{written: written, firstSeen: request.end, firstAge: age, confirmed: !c.firstSeen.IsZero()}
	}
	if age < 0 || age+clockTolerance < c.firstAge+request.start.Sub(c.firstSeen) {
		c.steppedBack = true
	}
	return !c.steppedBack && (c.confirmed || age < maxUnconfirmedAge)
}
