package writelog

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/freshet-cache/freshet/internal/redisconn"
)

// retainedBatchOverhead is the memory of a retainedBatch without its body, with
// the spare capacity of the slice that holds it.
const retainedBatchOverhead = 192

// retainedLog is the batches of one log that were acknowledged and are not known to be flushed.
type retainedLog struct {
	batches   []retainedBatch // in the order of their sequence numbers
	buildKeys func(values []string) (key, foldedKey string)
	// lost is set from the detection of a gap until every batch has been resent.
	// Meanwhile the positions are not those of the log that Redis holds.
	lost bool
	// verifiedAt has no monotonic reading, since that clock stops while a machine is suspended.
	verifiedAt time.Time
}

type retainedBatch struct {
	writer, dedupID  WriterID
	number, sequence uint64
	dedupTTL         time.Duration
	writeCount       int
	// position is at least that of the entry. firstPosition is its value at the acknowledgement.
	position, firstPosition int64
	body                    string
}

// lastSequence returns 0 for a nil log.
func (r *retainedLog) lastSequence() uint64 {
	if r == nil {
		return 0
	}
	return r.batches[len(r.batches)-1].sequence
}

func (a *Appender) retainBatch(b *Batch) {
	retained, firstPosition := a.retained[b.Log], b.position
	if retained == nil {
		retained = &retainedLog{buildKeys: b.BuildKeys, verifiedAt: time.Now().Round(0)}
		a.retained[b.Log] = retained
	} else { // a new server's clock may be behind
		firstPosition = max(firstPosition, retained.batches[len(retained.batches)-1].firstPosition)
	}
	retained.batches = append(retained.batches, retainedBatch{
		writer: b.Writer, dedupID: b.DedupID, number: b.Number, sequence: b.sequence, dedupTTL: b.DedupTTL, writeCount: b.WriteCount,
		position: b.position, firstPosition: firstPosition, body: string(b.body),
	})
	a.retainedBytes += retainedBatchOverhead + len(b.body)
}

// releaseBatches discards the first count batches of a log.
func (a *Appender) releaseBatches(log Log, count int) {
	retained := a.retained[log]
	for _, b := range retained.batches[:count] {
		a.retainedBytes -= retainedBatchOverhead + len(b.body)
	}
	retained.batches = slices.Delete(retained.batches, 0, count)
	if len(retained.batches) == 0 {
		delete(a.retained, log)
	}
}

// RetainedBytes returns the memory that the retained batches take.
func (a *Appender) RetainedBytes() int { return a.retainedBytes }

// CountRetainedWrites returns the number of writes in the retained batches.
func (a *Appender) CountRetainedWrites() (count int) {
	for _, retained := range a.retained {
		count += retained.countWrites()
	}
	return count
}

func (r *retainedLog) countWrites() (count int) {
	for _, b := range r.batches {
		count += b.writeCount
	}
	return count
}

// verifyScript takes the appender's sequence key, and whether to ask for a flush. It is
// declared as writing, so that a master that has been demoted refuses it.
var verifyScript = redisconn.NewScript(`#!lua flags=allow-oom` + logPrelude + `
if redis.call('PTTL', KEYS[5]) < ` + sequenceTTL + ` / 2 then redis.call('PEXPIRE', KEYS[5], ` + sequenceTTL + `) end
if redis.call('EXISTS', entries) == 0 then trimmed = last end -- PublishDeferred moves last past the last entry
if ARGV[1] == '1' and last > trimmed then redis.call('HSETNX', state, 'urgent', '') end
return {tonumber(redis.call('GET', KEYS[5])) or 0, last, trimmed}
`)

// Verify releases the retained batches that have been flushed, and resends those that
// Redis has lost. If it returns nil, Redis held all that remain. With requestFlush, the
// flusher does not wait for write_back.every.
func (a *Appender) Verify(ctx context.Context, requestFlush bool) (err error) {
	if len(a.retained) == 0 {
		return nil
	}
	defer func() {
		if err != nil {
			a.Close()
		}
	}()
	if err := a.connect(ctx); err != nil {
		return err
	}
	logs := slices.Collect(maps.Keys(a.retained))
	calls := make([]*redisconn.Call, len(logs))
	for i, log := range logs {
		calls[i] = log.startCall(verifyScript, 1, 1)
		calls[i].Args = append(calls[i].Args, log.sequenceKey(a.id), requestFlush)
	}
	_ = a.session.Run(ctx, calls...) // each call keeps its own error
	for i, log := range logs {
		reply, failure := calls[i].Reply.Int64Slice()
		if failure == nil {
			a.applyVerification(log, uint64(reply[0]), reply[1], reply[2])
			failure = a.resendLost(ctx, log)
		}
		err = cmp.Or(err, failure)
	}
	_ = a.session.Run(ctx, buildRegistrations(a.session, slices.Collect(maps.Keys(a.retained)))...)
	return err
}

func (a *Appender) applyVerification(log Log, reachedSequence uint64, last, trimmed int64) {
	retained := a.retained[log]
	retained.lost = retained.lost || reachedSequence < retained.lastSequence()
	if retained.lost {
		return
	}
	retained.verifiedAt = time.Now().Round(0)
	// A flusher trims only after its COMMIT.
	flushedCount := slices.IndexFunc(retained.batches, func(b retainedBatch) bool { return min(b.position, last) > trimmed })
	if flushedCount < 0 {
		flushedCount = len(retained.batches)
	}
	a.releaseBatches(log, flushedCount)
}
