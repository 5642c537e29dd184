package binlog

import (
	"context"
	"strings"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/internal/mysqlserver"
	"github.com/freshet-cache/freshet/internal/schema"
)

// maxPreparedXACount limits the number of prepared XA transactions that are kept in memory.
const maxPreparedXACount = 10_000

// preparedXA holds the changes of XA transactions, which are logged at XA PREPARE and become visible at XA
// COMMIT, possibly much later.
//
// The position advances past them, so that one abandoned transaction cannot block the checkpoint. As a result,
// a commit whose rows were logged before the session began invalidates everything.
type preparedXA struct {
	byXID     map[string]changeBuffer
	byteCount int
}

func (p *preparedXA) removeChanges(xid string) (changeBuffer, bool) {
	changes, known := p.byXID[xid]
	delete(p.byXID, xid)
	p.byteCount -= changes.byteCount
	return changes, known
}

// handleXAStatement handles a statement that the server generated. text is "XA", a verb and the XID in hexadecimal.
func (r *reader) handleXAStatement(ctx context.Context, text string) error {
	verb, xid, _ := strings.Cut(strings.TrimPrefix(text, "XA "), " ")
	switch verb {
	case "START":
		r.txn.isExplicit, r.txn.isXA = true, true
		return nil
	case "END":
		r.txn.xid = xid
		return nil
	case "ROLLBACK":
		// Rows of non-transactional tables are logged separately, so the rollback undoes all of these changes.
		r.prepared.removeChanges(xid)
	default:
		if changes, known := r.prepared.removeChanges(xid); known {
			r.txn.appendBuffer(&changes)
		} else {
			r.txn.addInvalidation(newCascadingInvalidation(schema.Name{}, cdc.Gap, "an XA transaction was committed that was prepared before this connection"))
		}
		if r.mode == mysqlserver.MariaDBGTID && len(r.txn.changes) > 0 {
			r.txn.xids = append(r.txn.xids, xid)
		}
	}
	return r.endTransaction(ctx)
}

func (r *reader) prepareXA(ctx context.Context, body []byte) error {
	if onePhase := len(body) > 0 && body[0] != 0; !onePhase {
		p, t := &r.prepared, &r.txn
		p.removeChanges(t.xid)
		if p.byXID == nil || len(p.byXID) >= maxPreparedXACount {
			*p = preparedXA{byXID: map[string]changeBuffer{}}
		}
		var changes changeBuffer
		changes.appendBuffer(&t.changeBuffer)
		t.reset()
		p.byXID[t.xid] = changes
		p.byteCount += changes.byteCount
	}
	return r.endTransaction(ctx)
}

func (r *reader) limitXAMemory() {
	if r.prepared.byteCount+r.txn.byteCount > r.limits.maxRetainedBytes {
		r.txn.collapseRows("too many changes were waiting for XA COMMIT")
	}
}
