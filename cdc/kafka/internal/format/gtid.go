package format

import (
	"regexp"
	"slices"
	"strings"
)

const (
	uuidLength = 36
	// maxGTIDSources is more than the number of servers that write concurrently. Above it, the oldest entry is
	// dropped.
	maxGTIDSources = 64
)

var gtidRegexp = regexp.MustCompile(`^(\s*[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}(:[\w-]+)+\s*(,|$))+$`)

// GTIDs holds the latest transaction from each MySQL server. Servers commit in binlog order, so once these
// transactions are visible, all earlier ones are too.
type GTIDs [][]byte

// add records a message's GTID or GTID set. It ignores MariaDB's GTIDs, which are shorter than a UUID.
func (g *GTIDs) add(value rawJSON) {
	gtid := value.getText()
	if len(gtid) <= uuidLength {
		return
	}
	for i, known := range *g {
		if string(known[:uuidLength]) == string(gtid[:uuidLength]) {
			(*g)[i] = append(known[:0], gtid...)
			return
		}
	}
	*g = append((*g)[max(0, len(*g)+1-maxGTIDSources):], slices.Clone(gtid))
}

// String returns a GTID set in MySQL's syntax, which is empty if there is none.
func (g GTIDs) String() string {
	var sets []string
	for _, gtid := range g {
		if gtidRegexp.Match(gtid) {
			sets = append(sets, string(gtid))
		}
	}
	return strings.Join(sets, ",")
}
