package binlog

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/freshet-cache/freshet/cdc/internal/mysqlserver"
)

// position is a [cdc.Position]: the coordinates of a transaction boundary, and the data needed to verify that
// a server's binlog is still the one that the coordinates refer to.
type position struct {
	Server string               `json:"server"`
	Mode   mysqlserver.GTIDMode `json:"mode"`
	mysqlserver.Coordinates
	// FileCreated is the creation time of File. It detects RESET MASTER, which reuses file names, offsets and GTIDs.
	FileCreated uint32 `json:"created"`
	// IsExact means that the offset and the GTIDs agree. If they do not, the GTIDs are authoritative.
	IsExact bool `json:"exact"`
	// SchemaDigests has a digest for each watched table whose definition at this position is verified.
	SchemaDigests string `json:"layouts"`
	// NeedsSweep means that a session that resumes here must sweep, because a replica lacked earlier commits or a
	// sweep was deferred by queue.deferSweep.
	NeedsSweep bool `json:"unsettled,omitempty"`

	isFromHead bool // read from the server's head, not from a checkpoint
}

const positionVersion = 1

type encodedPosition struct {
	Version int `json:"version"`
	position
	GTIDs string `json:"gtids,omitempty"`
}

func (p *position) String() string {
	text := fmt.Sprintf("%s:%d", p.File, p.Offset)
	if p.GTIDs != nil && !p.GTIDs.IsEmpty() {
		text += " (" + p.GTIDs.String() + ")"
	}
	return text
}

// Encode implements [cdc.Position].
func (p *position) Encode() string {
	encoded := encodedPosition{Version: positionVersion, position: *p}
	if p.GTIDs != nil {
		encoded.GTIDs = p.GTIDs.String()
	}
	text, _ := json.Marshal(encoded) // strings and numbers always encode
	return string(text)
}

var errPositionFormat = errors.New("the checkpoint is in a format that this version does not know")

func decodePosition(text string) (*position, error) {
	var encoded encodedPosition
	err := json.Unmarshal([]byte(text), &encoded)
	p := &encoded.position
	if err != nil || encoded.Version != positionVersion || p.File == "" || p.Offset < mysqlserver.FirstOffset || p.Mode == mysqlserver.Anonymous && !p.IsExact {
		return nil, errPositionFormat
	}
	if p.GTIDs, err = p.Mode.ParseSet(encoded.GTIDs); err != nil {
		return nil, errPositionFormat
	}
	return p, nil
}
