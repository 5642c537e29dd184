//go:build all

package chaos

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
)

// changeConfig deploys a config whose values have fewer columns, and rolls it back. Applications with either config
// keep reading, also after the workers have changed.
func (w *environment) changeConfig(s *site) serverFault {
	return serverFault{name: "another config is deployed and rolled back", inject: func(random *rand.Rand) {
		original := s.deployment.Config
		s.deployment.WriteConfig(strings.ReplaceAll(original, "columns: [id, price]", "columns: [id]"))
		changedWorker := s.deployment.SpawnWorker()
		changedApp, err := cache.New(w.t.Context(), cache.Options{File: s.deployment.ConfigPath, DB: w.db.DB, Log: slog.New(slog.DiscardHandler)})
		require.NoError(w.t, err)
		s.deployment.WriteConfig(original)

		reading, stopReading := context.WithCancel(w.t.Context())
		w.background.Go(func() {
			defer changedApp.Close()
			readRepeatedly(reading, changedApp, "evict", "refresh", "hash")
		})
		for _, p := range s.processes {
			p.terminated.Store(true)
			p.Stop()
		}
		retryUntilSuccess(w.t, func() error {
			ctx, cancel := context.WithTimeout(w.t.Context(), recoveryTimeout)
			defer cancel()
			return changedApp.Sync(ctx)
		})
		sleepDuringOutage(random)
		changedWorker.Stop()
		time.AfterFunc(3*time.Second, stopReading)
	}}
}

// readRepeatedly reads every product from the named caches until ctx is cancelled. It ignores errors, which the
// injected faults cause.
func readRepeatedly(ctx context.Context, app *cache.Client, names ...string) {
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		for _, name := range names {
			if reader, err := cache.Of[string](app, name); err == nil {
				_, _ = reader.GetMany(ctx, buildSequentialKeys(countGroups()*groupSize))
			}
		}
	}
}
