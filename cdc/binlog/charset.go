package binlog

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/freshet-cache/freshet/cdc/internal/mysqlserver"
	"github.com/freshet-cache/freshet/internal/schema"
)

// decodeStatement returns each possible UTF-8 decoding of q.text. A client's statement is in the session's
// charset. A statement that the server generated, such as DROP TABLE, may be in UTF-8 although its event names
// the session's charset too.
func (s *schemaTracker) decodeStatement(ctx context.Context, q queryEvent) ([]string, error) {
	raw := string(q.text)
	value := findStatus(q.status, statusCharset)
	if len(value) < 2 || !slices.ContainsFunc(q.text, func(b byte) bool { return b >= utf8.RuneSelf }) {
		return []string{raw}, nil
	}
	charset, err := s.getCharset(ctx, binary.LittleEndian.Uint16(value))
	if err != nil {
		return nil, err
	}
	decoded := schema.DecodeStatement(charset, raw)
	if decoded == raw || !utf8.ValidString(raw) {
		return []string{decoded}, nil
	}
	return []string{decoded, raw}, nil
}

// getCharset returns the charset of a collation, or "" if the server does not list it.
func (s *schemaTracker) getCharset(ctx context.Context, collationID uint16) (string, error) {
	charset, cached := s.charsets[collationID]
	if cached {
		return charset, nil
	}
	source := "COLLATIONS"
	if s.conn.Mode == mysqlserver.MariaDBGTID { // COLLATIONS has no id for a collation that applies to several charsets
		source = "COLLATION_CHARACTER_SET_APPLICABILITY"
	}
	var charsets []string
	if err := mysqlserver.QueryRows(ctx, s.conn.DB, &charsets, "SELECT CHARACTER_SET_NAME FROM information_schema."+source+" WHERE ID = ?", collationID); err != nil {
		return "", fmt.Errorf("find the charset of collation %d: %w", collationID, err)
	}
	if len(charsets) > 0 {
		charset = charsets[0]
	}
	s.charsets[collationID] = charset
	return charset, nil
}
