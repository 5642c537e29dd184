package schema

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/freshet-cache/freshet/internal/sqltext"
)

const columnFields = "COLUMN_NAME AS `column`, LOWER(DATA_TYPE) AS datatype, COLUMN_TYPE AS `type`," +
	" COALESCE(CHARACTER_MAXIMUM_LENGTH, NUMERIC_PRECISION, 0) AS size," +
	" COALESCE(NUMERIC_SCALE, DATETIME_PRECISION, 0) AS scale," +
	" COALESCE(CHARACTER_SET_NAME, '') AS `charset`, COALESCE(COLLATION_NAME, '') AS `collation`," +
	" IS_NULLABLE = 'YES' AS nullable, COALESCE(GENERATION_EXPRESSION, '') <> '' AS `generated`," +
	" EXTRA LIKE '%INVISIBLE%' AS `invisible`, COALESCE(COLUMN_DEFAULT, '') AS `default`," +
	" GENERATION_EXPRESSION <=> 'ROW END' AS rowend"

// columnRow is what columnFields selects.
type columnRow struct {
	Name
	Column, DataType, Type string
	Size, Scale            int
	Charset, Collation     string
	Default                string
	Nullable, Generated    bool
	Invisible, RowEnd      bool
}

var integerBytes = map[string]int{"tinyint": 1, "smallint": 2, "mediumint": 3, "int": 4, "bigint": 8}

// KindOf returns the kind of a bare, lower-case type such as "varchar".
func KindOf(dataType string) Kind {
	switch dataType {
	case "char", "varchar", "tinytext", "text", "mediumtext", "longtext":
		return Text
	case "tinyint", "smallint", "mediumint", "int", "bigint":
		return Integer
	case "decimal":
		return Decimal
	case "float", "double":
		return Float
	case "bit":
		return Bit
	case "year":
		return Year
	case "date":
		return Date
	case "time":
		return Time
	case "datetime":
		return DateTime
	case "timestamp":
		return Timestamp
	case "enum":
		return Enum
	case "set":
		return Set
	case "binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob":
		return Binary
	case "uuid":
		return UUID
	case "inet4", "inet6":
		return Address
	case "json":
		return JSON
	}
	return Opaque
}

func (r columnRow) buildColumn() Column {
	c := Column{
		Name: r.Column, Kind: KindOf(r.DataType), DataType: r.DataType, Type: r.Type,
		Size: r.Size, Scale: r.Scale, Charset: r.Charset, Collation: r.Collation,
		Nullable: r.Nullable, Generated: r.Generated, Invisible: r.Invisible, RowEnd: r.RowEnd, Default: r.Default,
	}
	if c.Kind == Enum || c.Kind == Set {
		c.Labels, c.PartialLabels = parseLabels(r.Type, r.Charset)
		return c
	}
	c.Unsigned = strings.Contains(r.Type, "unsigned")
	if c.Kind == Integer {
		c.Size = integerBytes[r.DataType]
	}
	return c
}

// parseLabels parses the labels of a type such as enum('a','b'). If a label may have lost a character, it
// returns them as partial instead: information_schema is utf8mb3, and shows a question mark for each
// character that it cannot hold.
func parseLabels(columnType, charset string) (labels []string, partial []PartialLabel) {
	lossy := slices.Contains([]string{"utf8mb4", "utf16", "utf16le", "utf32", "gb18030", "binary"}, charset)
	tokens, err := sqltext.Scan(columnType)
	if err != nil || !utf8.ValidString(columnType) {
		return nil, nil
	}
	for i, token := range tokens {
		switch {
		case token.Kind == sqltext.String:
			labels = append(labels, token.Unquoted())
		case token.Kind == sqltext.Word && i > 0: // a label shown in hex
			return nil, nil
		}
	}
	if !lossy || !strings.Contains(columnType, "?") {
		return labels, nil
	}
	for _, label := range labels {
		partial = append(partial, PartialLabel{Text: label, Known: !strings.Contains(label, "?")})
	}
	return nil, partial
}
