package invalidator

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/idle"
	"github.com/freshet-cache/freshet/internal/workerstate"
	"github.com/freshet-cache/freshet/invalidator/internal/routing"
)

// checkpointInterval also bounds the time to detect a flushed or replaced Redis.
const checkpointInterval = 250 * time.Millisecond

func (inv *Invalidator) buildSourceManifest(source string, streams []string) workerstate.SourceManifest {
	cfg := inv.opts.Config
	manifest := workerstate.SourceManifest{Source: source, Streams: streams, Manifest: workerstate.NewManifest(cfg)}
	if cfg.MySQL.Binlog {
		manifest.Configured = append(manifest.Configured, "binlog")
	}
	if cfg.Kafka != nil && len(cfg.Kafka.Consume) > 0 {
		manifest.Configured = append(manifest.Configured, "kafka")
	}
	for _, c := range cfg.Caches {
		manifest.Caches = append(manifest.Caches, c.Name)
	}
	return manifest
}

// getResumePositions returns the distinct checkpoint positions of each stream.
func getResumePositions(recovered map[string]workerstate.RecoveredStream) map[string][]string {
	positions := map[string][]string{}
	for stream, r := range recovered {
		for _, c := range r.Checkpoints {
			if !slices.Contains(positions[stream], c.Position) {
				positions[stream] = append(positions[stream], c.Position)
			}
		}
	}
	return positions
}

// initialSweep lists the caches that a stream's checkpoint does not cover. They are swept with the
// stream's first batch: an earlier sweep would miss a change made between the sweep and the start
// of the stream.
type initialSweep struct {
	cacheIndexes []int
	reason       cdc.Reason
	detail       string
}

func (inv *Invalidator) planInitialSweeps(recovered map[string]workerstate.RecoveredStream, trustExisting bool) map[string]initialSweep {
	sweeps := map[string]initialSweep{}
	fingerprints := inv.getFingerprints()
	for stream, r := range recovered {
		sweep := initialSweep{reason: cdc.ConfigChange, detail: "the cache is new, or its settings changed"}
		if len(r.Checkpoints) == 0 {
			if trustExisting && !r.Seen {
				continue
			}
			sweep = initialSweep{reason: cdc.Gap, detail: "Redis holds no usable checkpoint for " + stream}
		}
		for i, c := range inv.opts.Config.Caches {
			differs := func(saved workerstate.Checkpoint) bool { return saved.Caches[c.Name] != fingerprints[c.Name] }
			if len(r.Checkpoints) == 0 || slices.ContainsFunc(r.Checkpoints, differs) {
				sweep.cacheIndexes = append(sweep.cacheIndexes, i)
			}
		}
		sweeps[stream] = sweep
	}
	return sweeps
}

// revokeCoverage removes the caches that are about to be swept from the saved checkpoint and
// heartbeat. Otherwise, if the config is changed and then reverted before the sweep ends, the
// values stored in between would stay cached.
func (s *session) revokeCoverage(ctx context.Context, writer *workerstate.CheckpointWriter) error {
	for stream, sweep := range s.initialSweeps {
		var names []string
		for _, i := range sweep.cacheIndexes {
			names = append(names, s.opts.Config.Caches[i].Name)
		}
		if len(names) == 0 {
			continue
		}
		if err := writer.RemoveCaches(ctx, stream, names); err != nil {
			return err
		}
	}
	return nil
}

func (sweep initialSweep) addToRouter(r *routing.Router, rules *routing.Rules) {
	for _, i := range sweep.cacheIndexes {
		r.InvalidateCache(rules.Caches[i], sweep.reason, sweep.detail)
	}
}

func (inv *Invalidator) getFingerprints() map[string]string {
	fingerprints := map[string]string{}
	for _, c := range inv.opts.Config.Caches {
		fingerprints[c.Name] = c.Fingerprint()
	}
	return fingerprints
}

// runCheckpointWriter saves the first checkpoint immediately and later ones every
// checkpointInterval. It saves heartbeats as soon as they advance, since a reader may be waiting.
// Once applied is closed and no work is pending, it saves a last checkpoint and ends the session
// with errDrained.
func (s *session) runCheckpointWriter(ctx context.Context, writer *workerstate.CheckpointWriter, applied <-chan struct{}) error {
	fingerprints := s.getFingerprints()
	var savedHeartbeats map[string]workerstate.Heartbeat
	for tick, lastBatchApplied := time.After(idle.UntilNextTick(checkpointInterval)), false; ; {
		ticked := false
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-applied:
			applied, lastBatchApplied = nil, true
		case <-s.progress.changed:
		case <-tick:
			ticked, tick = true, time.After(idle.UntilNextTick(checkpointInterval))
		}
		drained := lastBatchApplied && s.progress.isIdle()
		heartbeats := s.buildHeartbeats()
		checkpoints := map[string]workerstate.Checkpoint{}
		if ticked || drained || !s.checkpointed.Load() {
			for stream, position := range s.progress.getCheckpointPositions() {
				checkpoints[stream] = workerstate.Checkpoint{Position: position.Encode(), Caches: fingerprints}
			}
		}
		if !ticked && len(checkpoints) == 0 && !drained && maps.EqualFunc(heartbeats, savedHeartbeats, workerstate.Heartbeat.Equal) {
			continue
		}
		if err := writer.Save(ctx, checkpoints, heartbeats); err != nil {
			return err
		}
		if len(checkpoints) == len(s.progress.streamNames) {
			s.checkpointed.Store(true)
		}
		savedHeartbeats = heartbeats
		if drained {
			return errDrained
		}
	}
}

func (s *session) buildHeartbeats() map[string]workerstate.Heartbeat {
	var broken []string
	for _, c := range s.rules.Load().Caches {
		if c.SchemaError != nil {
			broken = append(broken, c.Name)
		}
	}
	// The origin must be read after the watermarks. A heartbeat may safely pair a new server with the
	// old server's earlier watermark, but not the reverse.
	heartbeats := s.progress.getHeartbeats()
	origin := s.opts.GetOrigin(s.source)
	for stream, heartbeat := range heartbeats {
		heartbeat.Broken, heartbeat.Origin = broken, origin
		heartbeats[stream] = heartbeat
	}
	return heartbeats
}
