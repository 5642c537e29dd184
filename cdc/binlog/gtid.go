package binlog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"regexp"
	"uuid"

	"github.com/go-mysql-org/go-mysql/mysql"
)

var errTruncatedEvent = errors.New("an event is truncated")

// gtid identifies a transaction. The zero value stands for an anonymous transaction.
type gtid struct {
	gtidOrigin
	number   uint64
	serverID uint32 // MariaDB
}

// gtidOrigin identifies one sequence of transaction numbers.
type gtidOrigin struct {
	uuid      uuid.UUID // MySQL
	tag       string
	domain    uint32 // MariaDB
	isMariaDB bool
}

// gtidRange is a range of one origin's transactions.
type gtidRange struct {
	first uint64
	last  gtid
}

func (r gtidRange) String() string {
	g := r.last
	if g.isMariaDB {
		return fmt.Sprintf("%d-%d-%d", g.domain, g.serverID, g.number)
	}
	text := g.uuid.String()
	if g.tag != "" {
		text += ":" + g.tag
	}
	return fmt.Sprintf("%s:%d-%d", text, r.first, g.number)
}

// maxPendingRanges limits the linear search in gtidAccumulator.add.
const maxPendingRanges = 64

// gtidAccumulator is a growing set of GTIDs. Adding an origin's next GTID costs one comparison. The set is
// copied only for a snapshot.
type gtidAccumulator struct {
	set           mysql.GTIDSet // nil in anonymous mode
	pendingRanges []gtidRange   // not yet in set
}

func (a *gtidAccumulator) add(g gtid) {
	if a.set == nil || g.number == 0 {
		return
	}
	for i := range a.pendingRanges {
		// MariaDB keeps only each domain's last transaction.
		if last := &a.pendingRanges[i].last; last.gtidOrigin == g.gtidOrigin && (g.isMariaDB || last.number+1 == g.number) {
			*last = g
			return
		}
	}
	if len(a.pendingRanges) == maxPendingRanges {
		a.takeSnapshot()
	}
	a.pendingRanges = append(a.pendingRanges, gtidRange{g.number, g})
}

// takeSnapshot returns the current set. Later additions do not modify the result.
func (a *gtidAccumulator) takeSnapshot() mysql.GTIDSet {
	if len(a.pendingRanges) > 0 {
		a.set = a.set.Clone()
		for _, pending := range a.pendingRanges {
			_ = a.set.Update(pending.String()) // cannot fail: the parsers below reject invalid GTIDs
		}
		a.pendingRanges = a.pendingRanges[:0]
	}
	return a.set
}

func withGTID(set mysql.GTIDSet, g gtid) mysql.GTIDSet {
	accumulator := gtidAccumulator{set: set}
	accumulator.add(g)
	return accumulator.takeSnapshot()
}

// maxGTIDNumber is the largest transaction number that MySQL assigns.
const maxGTIDNumber = 1<<63 - 2

var errMalformedGTID = errors.New("a GTID event is malformed")

func parseGTID(body []byte) (gtid, error) {
	if len(body) < 25 {
		return gtid{}, errTruncatedEvent
	}
	g := gtid{gtidOrigin: gtidOrigin{uuid: uuid.UUID(body[1:17])}, number: binary.LittleEndian.Uint64(body[17:])}
	if g.number > maxGTIDNumber {
		return gtid{}, errMalformedGTID
	}
	return g, nil
}

// Flags of MariaDB's GTID event.
const (
	mariaDBStandaloneFlag = 1
	mariaDBPreparedXAFlag = 64
)

func parseMariaDBGTID(serverID uint32, body []byte) (g gtid, flags byte, err error) {
	if len(body) < 13 {
		return gtid{}, 0, errTruncatedEvent
	}
	from := gtidOrigin{domain: binary.LittleEndian.Uint32(body[8:]), isMariaDB: true}
	return gtid{gtidOrigin: from, number: binary.LittleEndian.Uint64(body), serverID: serverID}, body[12], nil
}

var tagPattern = regexp.MustCompile(`^([a-z_][a-z0-9_]{0,31})?$`)

// parseTaggedGTID parses the first four fields of the tagged GTID event of MySQL 8.3. go-mysql parses all of
// the fields, and fails on events from Group Replication.
func parseTaggedGTID(body []byte) (g gtid, err error) {
	readVarint := func() uint64 { // the first byte's trailing one bits count the additional bytes
		if len(body) == 0 || bits.TrailingZeros8(^body[0]) >= len(body) {
			err = errTruncatedEvent
			return 0
		}
		size := bits.TrailingZeros8(^body[0]) + 1
		var raw [9]byte
		copy(raw[:], body[:size])
		body = body[size:]
		if size == len(raw) {
			return binary.LittleEndian.Uint64(raw[1:])
		}
		return binary.LittleEndian.Uint64(raw[:]) >> size
	}
	expectField := func(id uint64) {
		if readVarint() != id && err == nil {
			err = errMalformedGTID
		}
	}
	readVarint() // the format's version
	readVarint() // the size
	readVarint() // the last field that must be understood
	expectField(0)
	readVarint() // flags
	expectField(1)
	for i := range g.uuid {
		g.uuid[i] = byte(readVarint())
	}
	expectField(2)
	g.number = readVarint() >> 1 // the low bit is a sign
	expectField(3)
	size := readVarint()
	if err != nil {
		return gtid{}, err
	}
	if size > uint64(len(body)) || !tagPattern.Match(body[:size]) || g.number > maxGTIDNumber {
		return gtid{}, errMalformedGTID
	}
	g.tag = string(body[:size])
	return g, nil
}
