package visibility

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/freshet-cache/freshet/cdc/internal/mysqlserver"
	"github.com/freshet-cache/freshet/cdc/internal/topology"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/mysqldb"
)

// replica adds failure reporting to a topology.Replica.
type replica struct {
	topology.Replica
	address string
	log     *slog.Logger
	failure atomic.Pointer[error]
}

type replicas []*replica

// replicaRetryDelay is the delay before a replica is queried again after an error.
const replicaRetryDelay = 250 * time.Millisecond

func openReplicas(cfg config.MySQL, log *slog.Logger) (replicas, error) {
	var list replicas
	for _, dsn := range cfg.Replicas {
		driver, err := cfg.DriverConfig(dsn)
		if err != nil {
			return nil, errors.Join(err, list.closePools())
		}
		db, err := mysqlserver.OpenPool(cfg, dsn)
		if err != nil {
			return nil, errors.Join(err, list.closePools())
		}
		list = append(list, &replica{Replica: topology.Replica{DB: db}, address: driver.Addr, log: log})
	}
	return list, nil
}

func (list replicas) closePools() (err error) {
	for _, r := range list {
		err = errors.Join(err, r.DB.Close())
	}
	return err
}

// Problem returns the errors of the replicas that cannot be queried, or nil.
func (w *Waiter) Problem() (err error) {
	for _, r := range w.replicas {
		if failure := r.failure.Load(); failure != nil {
			err = errors.Join(err, *failure)
		}
	}
	return err
}

// WaitForReplicas returns once every replica has applied target, or ctx is cancelled. It also waits for a
// replica that is down, which may restart with old rows.
func (w *Waiter) WaitForReplicas(ctx context.Context, primary *mysqlserver.Server, target mysqlserver.Coordinates) error {
	for _, r := range w.replicas {
		err := mysqlserver.PollUntil(ctx, func() (bool, error) {
			applied, err := r.HasApplied(ctx, primary, target)
			if ctx.Err() != nil {
				return false, ctx.Err()
			}
			r.recordResult(err)
			if err != nil {
				idle.Sleep(ctx, replicaRetryDelay)
				return false, ctx.Err()
			}
			return applied, nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *replica) recordResult(err error) {
	if err == nil {
		r.failure.Store(nil)
		return
	}
	err = r.wrapError(err)
	if r.failure.Swap(&err) == nil {
		r.log.Warn("cannot query a replica; keys are evicted now, and again when it recovers", "error", err)
	}
}

func (r *replica) wrapError(err error) error {
	return fmt.Errorf("replica %s: %w", r.address, mysqldb.WithHint(err))
}

// CheckReplicas returns an error for each server of cfg.Replicas that refuses the queries or
// cannot be compared with primary. It ignores an unreachable replica, which a Waiter waits for.
func CheckReplicas(ctx context.Context, cfg config.MySQL, primary *mysqlserver.Server) error {
	list, err := openReplicas(cfg, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	var problems []error
	for _, r := range list {
		err := r.CheckReplicatesFrom(ctx, primary)
		if mysqldb.ErrorNumber(err) != 0 || errors.Is(err, topology.ErrCannotWait) {
			problems = append(problems, r.wrapError(err))
		}
	}
	return errors.Join(append(problems, list.closePools())...)
}
