package binlog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/internal/mysqlserver"
	"github.com/freshet-cache/freshet/cdc/internal/visibility"
	"github.com/freshet-cache/freshet/internal/schema"
)

// replicaStartTimeout is how long a start at the head waits for replicas.
const replicaStartTimeout = time.Second

// gapError says why the changes since a checkpoint cannot be read.
type gapError string

func (e gapError) Error() string { return string(e) }

// findStart returns the position to read from, and an InvalidateCascading if changes have been lost.
func (s *Source) findStart(ctx context.Context, conn *mysqlserver.Conn, state retryState) (*position, []cdc.Change, error) {
	var changes []cdc.Change
	if len(state.checkpoints) > 0 {
		start, err := findEarliestPosition(ctx, conn, state.checkpoints)
		// A server that is shutting down may refuse once.
		if (err == nil || errors.Is(err, errRefused)) && state.refusalCount >= 2 {
			err = gapError("the server cannot send the binlog from the checkpoint on")
		}
		var gap gapError
		if !errors.As(err, &gap) {
			return start, nil, err
		}
		if gap == errServerChanged {
			s.expectFormerPrimaryReads()
		}
		s.log.Warn("changes were lost; continuing from the end of the binlog", "reason", gap.Error())
		changes = append(changes, newCascadingInvalidation(schema.Name{}, cdc.Gap, gap.Error()))
	}

	start, err := readHeadPosition(ctx, conn)
	if err != nil {
		return nil, nil, err
	}
	waitCtx, cancel := context.WithTimeout(ctx, replicaStartTimeout)
	defer cancel()
	start.NeedsSweep = s.waiter.WaitForReplicas(waitCtx, conn.Server, start.Coordinates) != nil
	return start, changes, nil
}

// readHeadPosition returns the head of the binlog, once every commit before it is visible. If a sweep began
// earlier, a reader that still saw an old row could store it after the sweep.
func readHeadPosition(ctx context.Context, conn *mysqlserver.Conn) (*position, error) {
	head, err := visibility.ReadVisibleHead(ctx, conn)
	if err != nil {
		return nil, err
	}
	start := &position{Server: conn.Identity, Mode: conn.Mode, Coordinates: head, isFromHead: true}
	if start.IsExact, err = conn.IsHeadExact(ctx, head); err != nil {
		return nil, err
	}
	start.FileCreated, err = readFileCreationTime(ctx, conn.Server, head.File)
	return start, err
}

// findEarliestPosition decodes saved, resolves each position on the server of conn, and returns the earliest.
func findEarliestPosition(ctx context.Context, conn *mysqlserver.Conn, saved []string) (*position, error) {
	var first *position
	for _, text := range saved {
		next, err := decodePosition(text)
		if err != nil {
			return nil, gapError(err.Error())
		}
		if err := resolvePosition(ctx, conn, next); err != nil {
			return nil, err
		}
		switch {
		case first == nil:
			first = next
		case next.Covers(first.Coordinates):
			first.NeedsSweep = first.NeedsSweep || next.NeedsSweep
		case first.Covers(next.Coordinates):
			next.NeedsSweep = first.NeedsSweep || next.NeedsSweep
			first = next
		default:
			return nil, gapError("the checkpoints of two Redis shards come from different histories")
		}
	}
	return first, nil
}

// resolvePosition checks that the server's binlog continues from saved. If only the GTIDs of saved are usable
// on this server, it clears saved.IsExact.
func resolvePosition(ctx context.Context, conn *mysqlserver.Conn, saved *position) error {
	if conn.HasMixedGTIDs && saved.Mode == mysqlserver.MySQLGTID && saved.IsExact {
		saved.Mode, saved.GTIDs = mysqlserver.Anonymous, nil // the offset is equivalent
	}
	// GTIDs can show that a promoted replica has every commit that was read, but not every commit that was cached:
	//
	//   1. The old primary commits, and a reader stores the new row.
	//   2. The old primary fails before its replica, or the checkpoint, has that commit.
	//   3. No event ever evicts the key.
	if saved.Server != conn.Identity {
		return errServerChanged
	}
	if saved.Mode != conn.Mode {
		return gapError("the server's GTID mode has changed")
	}
	if err := checkFileUnchanged(ctx, conn, saved); !errors.Is(err, errPurged) || conn.Mode == mysqlserver.Anonymous {
		return err
	}
	head, err := conn.ReadHead(ctx)
	if err != nil {
		return err
	}
	if !head.Covers(saved.Coordinates) {
		return errBinlogReset
	}
	saved.FileOffset, saved.IsExact = mysqlserver.FileOffset{File: head.File, Offset: mysqlserver.FirstOffset}, false
	saved.FileCreated, err = readFileCreationTime(ctx, conn.Server, head.File)
	return err
}

const (
	errServerChanged = gapError("this is another server, and keys may hold commits that it never received")
	errPurged        = gapError("the binlog was purged past the checkpoint")
	errBinlogReset   = gapError("the binlog was reset, or the server was restored or lost commits in a crash")
)

// checkFileUnchanged checks that saved.File is still the file that the position was read from.
func checkFileUnchanged(ctx context.Context, conn *mysqlserver.Conn, saved *position) error {
	var files []struct {
		Name string `db:"Log_name"`
		Size uint64 `db:"File_size"`
	}
	if err := mysqlserver.QueryRows(ctx, conn.DB, &files, "SHOW BINARY LOGS"); err != nil {
		return fmt.Errorf("list the binlog's files: %w", err)
	}
	ends := make([]mysqlserver.FileOffset, len(files))
	for i, file := range files {
		ends[i] = mysqlserver.FileOffset{File: file.Name, Offset: file.Size}
	}
	i := slices.IndexFunc(ends, func(end mysqlserver.FileOffset) bool { return end.File == saved.File })
	switch {
	case i < 0 && len(ends) > 0 && ends[0].HasReached(saved.FileOffset):
		return errPurged
	case i < 0 || !ends[i].HasReached(saved.FileOffset):
		return errBinlogReset
	}
	created, err := readFileCreationTime(ctx, conn.Server, saved.File)
	if err == nil && created != saved.FileCreated {
		return errBinlogReset
	}
	return err
}
