package writeback

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/freshet-cache/freshet/internal/mutation"
	"github.com/freshet-cache/freshet/internal/mysqldb"
)

const (
	// maxStepStatements limits the single-step statements in one flush.
	maxStepStatements = 10_000
	// errorDuplicateEntry is MySQL's ER_DUP_ENTRY.
	errorDuplicateEntry = 1062
)

// pendingStep is a step of a rejected row that has not been applied.
type pendingStep struct {
	mutation.Step
	row *rowUpdate
	err error // of the last attempt
}

// retryInSteps applies the writes of rejected rows one by one, in the order of the log.
// Merging can make valid writes invalid: a = tmp, b = x, a = y swaps two unique values,
// and a = y, b = x does not. It leaves in each row the writes that still fail.
func (u *updater) retryInSteps(ctx context.Context) error {
	var pending []*pendingStep
	var retried []*rowUpdate
	u.rejected = slices.DeleteFunc(u.rejected, func(r *rowUpdate) bool {
		retry := !errors.Is(r.err, errRowNotFound) && (len(r.steps) > 1 || len(r.steps) == 1 && mysqldb.ErrorNumber(r.err) == errorDuplicateEntry)
		if retry {
			retried = append(retried, r)
			for _, step := range r.steps {
				pending = append(pending, &pendingStep{step, r, r.err})
			}
		}
		return retry
	})
	slices.SortStableFunc(pending, func(a, b *pendingStep) int { return cmp.Compare(a.Order, b.Order) })
	failedByRow, err := u.applySteps(ctx, pending)
	if err != nil {
		return err
	}
	// A locked row may be about to release the unique value that another row needs.
	setIsDeferred := slices.ContainsFunc(u.deferred, func(r *rowUpdate) bool { return r.edit.HasSet() })
	for _, r := range retried {
		r.edit, r.steps, r.err = nil, nil, nil
		deferred := false
		for _, step := range failedByRow[r] {
			if len(step.Edit) > 0 {
				r.merge(step.Edit, step.Order)
				r.err = cmp.Or(r.err, step.err)
				deferred = deferred || setIsDeferred && mysqldb.ErrorNumber(step.err) == errorDuplicateEntry
			}
		}
		if deferred {
			u.deferred = append(u.deferred, r)
		} else if r.err != nil {
			u.rejected = append(u.rejected, r)
		}
	}
	return nil
}

// applySteps retries pending until a pass applies no step, since the log does not order concurrent writes. It
// returns the steps that still fail.
func (u *updater) applySteps(ctx context.Context, pending []*pendingStep) (failedByRow map[*rowUpdate][]*pendingStep, err error) {
	for attempts, progress := 0, true; progress; {
		failedByRow, progress = map[*rowUpdate][]*pendingStep{}, false
		for _, step := range pending {
			if len(step.Edit) == 0 {
				continue
			}
			attempts++
			if attempts <= maxStepStatements {
				if err := u.tryStep(ctx, step); err != nil {
					return nil, err
				}
			}
			if step.err != nil {
				failedByRow[step.row] = append(failedByRow[step.row], step)
				continue
			}
			for _, earlier := range failedByRow[step.row] { // must not overwrite this step later
				earlier.Edit = slices.DeleteFunc(earlier.Edit, func(op mutation.Op) bool {
					return op.Kind != mutation.Increment && slices.ContainsFunc(step.Edit, func(later mutation.Op) bool { return later.Column == op.Column })
				})
			}
			step.Edit, progress = nil, true
		}
	}
	return failedByRow, nil
}

// tryStep applies step and sets step.err. Like updateRows, it returns only errors that no row caused.
func (u *updater) tryStep(ctx context.Context, step *pendingStep) error {
	single := updater{tx: u.tx, table: u.table, maxRows: 1}
	part := &rowUpdate{keySignature: step.row.keySignature, id: step.row.id, values: step.row.values, edit: step.Edit}
	err := single.updateRows(ctx, []*rowUpdate{part})
	u.statementCount, u.timedOut, step.err = u.statementCount+single.statementCount, single.timedOut, part.err
	return err
}
