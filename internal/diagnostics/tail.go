package diagnostics

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/binlog"
	"github.com/freshet-cache/freshet/internal/worker"
	"github.com/freshet-cache/freshet/invalidator"
)

// Preview describes a change and the effects that a worker would apply for it.
type Preview struct {
	Time time.Time `json:"time"`
	Op   string    `json:"op"` // insert, update, delete, or sweep for a change without rows
	// Table is the changed table. For a sweep it can also be a schema, or empty for all tables.
	Table   string               `json:"table"`
	Reason  cdc.Reason           `json:"reason,omitempty"`
	Detail  string               `json:"detail,omitempty"`
	Effects []invalidator.Effect `json:"effects"`
}

var rowOps = map[cdc.Op]string{cdc.Insert: "insert", cdc.Update: "update", cdc.Delete: "delete"}

// Tail calls show for each change from the current end of the binlog, until ctx is cancelled or show returns an error.
// It does not connect to Redis.
func Tail(ctx context.Context, opts worker.Options, show func(Preview) error) error {
	settings := opts.Config.MySQL
	if !settings.Binlog {
		return opts.Config.Locate("mysql", "binlog").Errorf("tail reads the binlog, which this turns off")
	}
	s, err := worker.ConnectWithoutRedis(ctx, opts)
	if err != nil {
		return err
	}
	defer s.Close()
	if err := errors.Join(s.Invalidator.Broken(nil), binlog.Check(ctx, settings, s.Invalidator.Watches)); err != nil {
		return err
	}
	settings.ServerID = 0 // reusing the worker's server ID would make the server disconnect the worker
	source, err := binlog.New(settings, s.Invalidator, s.Log)
	if err != nil {
		return err
	}
	defer source.Close()

	batches := make(chan cdc.Batch)
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return source.Run(groupCtx, nil, batches) })
	group.Go(func() error { return previewBatches(groupCtx, s, batches, show) })
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

func previewBatches(ctx context.Context, s *worker.Setup, batches <-chan cdc.Batch, show func(Preview) error) error {
	effects := s.Invalidator.Preview()
	for first := true; ; first = false {
		var batch cdc.Batch
		select {
		case batch = <-batches:
		case <-ctx.Done():
			return nil
		}
		if first {
			s.Log.Info("following the binlog; nothing will be written", "from", batch.Position.String())
		}
		for i := range batch.Changes {
			change := &batch.Changes[i]
			p := Preview{Time: time.Now(), Effects: append([]invalidator.Effect{}, effects(change)...)}
			if op, ok := rowOps[change.Op]; ok {
				p.Op, p.Table = op, change.RowLayout.Table.Name.String()
			} else {
				p.Op, p.Table, p.Reason, p.Detail = "sweep", change.Scope.Schema, change.Reason, change.Detail
				if change.Scope.Table != "" {
					p.Table = change.Scope.String()
				}
			}
			if err := show(p); err != nil {
				return err
			}
		}
	}
}
