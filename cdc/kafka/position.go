package kafka

import (
	"fmt"
	"slices"
	"strings"
)

const (
	positionFormat  = "kafka2 %d %d %d %t %x %x"
	binlogSeparator = " binlog "
)

// position is a stream's cdc.Position: the next offset to read, and the state needed to resume there.
type position struct {
	nextOffset int64
	// lastMessage identifies the last message read. Kafka reuses offsets when a topic is recreated or truncated, which
	// is detected by finding a different message at its offset.
	lastMessage messageID
	// hasPublisher is set once a Freshet publisher is known to write the topic.
	hasPublisher bool
	// schemaDigest is the digest of the schemaSnapshot with which messages were decoded.
	schemaDigest uint64
	// serverDigest is the digest of the latest serverFingerprint whose invalidations were sent, or zero.
	serverDigest uint64
	// binlog is the encoded binlog position up to which the producer's messages have been verified, or empty. The
	// position is encoded as "kafka3" if it is set, and as "kafka2" otherwise.
	binlog string
}

// messageID identifies a message by its offset and timestamp. offset is -1 if there is no message.
type messageID struct{ offset, unixMillis int64 }

var noMessageID = messageID{offset: -1}

func (p position) String() string { return fmt.Sprint("offset ", p.nextOffset) }

// Encode implements cdc.Position.
func (p position) Encode() string {
	text := fmt.Sprintf(positionFormat, p.nextOffset, p.lastMessage.offset, p.lastMessage.unixMillis, p.hasPublisher, p.schemaDigest, p.serverDigest)
	if p.binlog == "" {
		return text
	}
	return "kafka3" + strings.TrimPrefix(text, "kafka2") + binlogSeparator + p.binlog
}

func parsePosition(text string) (p position, ok bool) {
	offsets := text
	if fields, ok := strings.CutPrefix(text, "kafka3 "); ok {
		offsets, p.binlog, _ = strings.Cut("kafka2 "+fields, binlogSeparator)
	}
	_, err := fmt.Sscanf(offsets, positionFormat, &p.nextOffset, &p.lastMessage.offset, &p.lastMessage.unixMillis, &p.hasPublisher, &p.schemaDigest, &p.serverDigest)
	return p, err == nil && p.nextOffset >= 0 && p.lastMessage.offset < p.nextOffset && p.Encode() == text
}

// collectBinlogPositions returns the distinct binlog positions in checkpoints.
func collectBinlogPositions(checkpoints map[string][]string) (positions []string) {
	for _, texts := range checkpoints {
		for _, text := range texts {
			if parsed, ok := parsePosition(text); ok && parsed.binlog != "" {
				positions = append(positions, parsed.binlog)
			}
		}
	}
	slices.Sort(positions)
	return slices.Compact(positions)
}

// sweepPendingPosition is the checkpoint while the commits of skipped messages are not yet visible. A stream that
// resumes from it sweeps again.
const sweepPendingPosition sentinelPosition = "kafka1 unsettled"

type sentinelPosition string

func (sentinelPosition) String() string { return "waiting for skipped commits to be visible" }

// Encode implements cdc.Position.
func (p sentinelPosition) Encode() string { return string(p) }
