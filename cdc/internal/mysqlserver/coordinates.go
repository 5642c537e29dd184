package mysqlserver

import (
	"cmp"

	"github.com/go-mysql-org/go-mysql/mysql"
)

// FirstOffset is the offset of the first event in a binlog file.
const FirstOffset = 4

// FileOffset is a file and a byte offset in one server's binlog. It is not valid on another server.
type FileOffset struct {
	File   string `json:"file"`
	Offset uint64 `json:"offset"`
}

// HasReached reports whether p is at or after other. A file's sequence number can outgrow its zero padding, so
// a longer file name is a later one.
func (p FileOffset) HasReached(other FileOffset) bool {
	return cmp.Or(cmp.Compare(len(p.File), len(other.File)), cmp.Compare(p.File, other.File), cmp.Compare(p.Offset, other.Offset)) >= 0
}

// AdvanceTo moves p to end, the end offset in an event's header, which has only the low 32 bits.
func (p *FileOffset) AdvanceTo(end uint32) { p.Offset += uint64(end - uint32(p.Offset)) }

// Coordinates is a FileOffset with the set of transactions up to that offset.
type Coordinates struct {
	FileOffset
	GTIDs mysql.GTIDSet `json:"-"` // nil in Anonymous mode; never modified
}

// Covers reports whether c includes every transaction that other includes.
func (c Coordinates) Covers(other Coordinates) bool {
	if c.GTIDs != nil {
		return c.GTIDs.Contain(other.GTIDs)
	}
	return c.HasReached(other.FileOffset)
}

// GTIDMode is how a server identifies its transactions. Its values are stored in checkpoints.
type GTIDMode string

const (
	Anonymous   GTIDMode = "anonymous"
	MySQLGTID   GTIDMode = mysql.MySQLFlavor
	MariaDBGTID GTIDMode = mysql.MariaDBFlavor
)

// ParseSet parses a GTID set. It returns nil in Anonymous mode.
func (m GTIDMode) ParseSet(text string) (mysql.GTIDSet, error) {
	if m == Anonymous {
		return nil, nil //nolint:nilnil // such a server has no set
	}
	return mysql.ParseGTIDSet(string(m), text)
}
