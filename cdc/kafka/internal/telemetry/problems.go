// Package telemetry holds the metric registration and the failure reporting that the
// Kafka consumer and publisher share.
package telemetry

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v7"

	"github.com/freshet-cache/freshet/internal/idle"
)

// Problems records the current error of each subject, and logs when a subject fails and recovers.
type Problems struct {
	Log *slog.Logger

	mutex     sync.Mutex
	bySubject map[string]error
}

// Join returns the current errors as one, or nil.
func (p *Problems) Join() error {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	var errs []error
	for _, subject := range slices.Sorted(maps.Keys(p.bySubject)) {
		errs = append(errs, fmt.Errorf("%s: %w", subject, p.bySubject[subject]))
	}
	return errors.Join(errs...)
}

// Report records the result of an attempt. A nil err or a cancelled ctx clears the subject's error.
func (p *Problems) Report(ctx context.Context, subject string, err error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	_, wasFailing := p.bySubject[subject]
	if err == nil || ctx.Err() != nil {
		delete(p.bySubject, subject)
		if wasFailing && ctx.Err() == nil {
			p.Log.Info("Kafka: recovered", "what", subject)
		}
		return
	}
	if !wasFailing {
		p.Log.Warn("Kafka: retrying", "what", subject, "error", err)
	}
	if p.bySubject == nil {
		p.bySubject = map[string]error{}
	}
	p.bySubject[subject] = err
}

// RetryUntilSuccess calls try with exponential backoff. It returns false if ctx is cancelled first.
func (p *Problems) RetryUntilSuccess(ctx context.Context, subject string, try func() error) bool {
	defer p.Report(ctx, subject, nil)
	delay := backoff.ExponentialBackOff{
		InitialInterval: 50 * time.Millisecond, MaxInterval: time.Second, Multiplier: 2, RandomizationFactor: 0.5,
	}
	for err := try(); err != nil; err = try() {
		p.Report(ctx, subject, err)
		if !idle.Sleep(ctx, delay.NextBackOff()) {
			return false
		}
	}
	return true
}
