package schema

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReadTable(t *testing.T) {
	forEachServer(t, func(t *testing.T, s server) {
		table := s.createTable(t, "odd `name", `id MEDIUMINT UNSIGNED, part BINARY(4), email VARCHAR(40) CHARSET latin1 NOT NULL,
			doc JSON, note LONGTEXT COMMENT 'CHECK (json_valid(note))', twice INT AS (id * 2), hidden DECIMAL(9,3) INVISIBLE,
			odd ENUM('it''s', 'a,b', 'back\\slash', 'two\nlines', '"', '', 'unsigned', 'é') CHARSET utf8mb4,
			emoji SET('😀', 'b') CHARSET utf8mb4, asks ENUM('?') CHARSET latin1,
			UNIQUE KEY a (email), PRIMARY KEY (part, id), KEY b (hidden), FULLTEXT KEY c (note)`)

		assert.Equal(t, []Index{
			{Columns: []string{"part", "id"}, Primary: true, Unique: true},
			{Columns: []string{"email"}, Unique: true},
			{Columns: []string{"hidden"}},
		}, table.Indexes)
		assert.True(t, table.IsUniqueKey([]string{"doc", "EMAIL"}))
		assert.False(t, table.IsUniqueKey([]string{"id", "hidden"}))

		var actual []string
		for _, c := range table.Columns[:3] {
			actual = append(actual, fmt.Sprint(c.Name, " ", c.DataType, " ", c.Size, c.Unsigned, " ", c.Collation))
		}
		assert.Equal(t, []string{"id mediumint 3 true ", "part binary 4 false ", "email varchar 40 false latin1_swedish_ci"}, actual)
		assert.Equal(t, JSON, table.Column("doc").Kind)
		assert.Equal(t, Text, table.Column("note").Kind)
		assert.True(t, table.Column("twice").Generated)
		assert.True(t, table.Column("hidden").Invisible)
		assert.Equal(t, []string{"it's", "a,b", `back\slash`, "two\nlines", `"`, "", "unsigned", "é"}, table.Column("odd").Labels)
		assert.Equal(t, []string{"?"}, table.Column("asks").Labels)
		if label, known := table.Column("emoji").FormatLabel(3); known {
			assert.Equal(t, "😀,b", label)
		}
	})
}

func TestFingerprintCoversColumnsOnly(t *testing.T) {
	forEachServer(t, func(t *testing.T, s server) {
		before := s.createTable(t, "t", "a INT, b ENUM('x','y')")
		for _, step := range []struct {
			alter   string
			changes bool
		}{{"ADD INDEX (a)", false}, {"MODIFY b ENUM('y','x')", true}, {"MODIFY a INT AFTER b", true}} {
			s.root.MustExec("ALTER TABLE t " + step.alter)
			after := s.readTable(t, "t")
			assert.Equal(t, step.changes, before.Fingerprint() != after.Fingerprint(), step.alter)
			before = after
		}
	})
}

func TestReadTablesInSeveralBatches(t *testing.T) {
	forEachServer(t, func(t *testing.T, s server) {
		s.root.MustExec("CREATE TABLE excluded (a INT)")
		for i := range tablesPerQuery + 1 {
			s.root.MustExec(fmt.Sprintf("CREATE VIEW v%d AS SELECT 1 AS c%[1]d", i))
		}
		tables, err := ReadTables(t.Context(), s.reader, func(n Name) bool { return n.Schema == s.schema && n.Table != "excluded" })
		require.NoError(t, err)
		require.Len(t, tables, tablesPerQuery+1)
		for name, table := range tables {
			require.True(t, table.View)
			require.Len(t, table.Columns, 1)
			require.Equal(t, "c"+name.Table[1:], table.Columns[0].Name)
		}
	})
}

func TestReadForeignKeys(t *testing.T) {
	forEachServer(t, func(t *testing.T, s server) {
		other := s.schema + "_other"
		s.root.MustExec("CREATE DATABASE " + other + "; CREATE TABLE " + other + ".`to.p` (id INT PRIMARY KEY);" +
			"CREATE TABLE middle (a INT, b INT, top INT, up INT UNIQUE, PRIMARY KEY (a, b)," +
			" FOREIGN KEY (top) REFERENCES " + other + ".`to.p` (id) ON DELETE RESTRICT ON UPDATE CASCADE);" +
			"CREATE TABLE firm (id INT PRIMARY KEY); CREATE VIEW v AS SELECT 1;" +
			"CREATE TABLE child (id INT PRIMARY KEY COMMENT 'FOREIGN KEY (', x INT, y INT, f INT, self INT," +
			" CONSTRAINT k1 FOREIGN KEY (x, y) REFERENCES middle (a, b) ON DELETE SET NULL ON UPDATE CASCADE," +
			" CONSTRAINT k2 FOREIGN KEY (f) REFERENCES firm (id) ON DELETE NO ACTION," +
			" CONSTRAINT k3 FOREIGN KEY (self) REFERENCES child (id) ON DELETE CASCADE)")
		child, middle := Name{s.schema, "child"}, Name{s.schema, "middle"}

		keys, err := ReadForeignKeys(t.Context(), s.reader, []Name{child, {s.schema, "gone"}, {s.schema, "v"}})
		require.NoError(t, err)
		assert.Equal(t, []ForeignKey{
			{child, middle, []string{"x", "y"}, []string{"a", "b"}, SetNull, Cascade},
			{child, child, []string{"self"}, []string{"id"}, Cascade, Restrict},
			{middle, Name{other, "to.p"}, []string{"top"}, []string{"id"}, Restrict, Cascade},
		}, keys)
	})
}

func FuzzDefinition(f *testing.F) {
	f.Add("CREATE TABLE t (a longtext CHECK (json_valid(`a`)), FOREIGN KEY (`a`, b) REFERENCES \"s\".p (id) ON DELETE SET NULL)")
	f.Add("FOREIGN KEY (a) REFERENCES")
	f.Add("ENGINE=MRG_MyISAM UNION=(`a`,`s`.`b`,")
	f.Fuzz(func(t *testing.T, statement string) {
		def, _ := parseDefinition(statement)
		def.parseJSONColumns()
		def.listMergedTables("s")
		for _, key := range def.parseForeignKeys(Name{"s", "t"}) {
			require.NotEmpty(t, key.Columns)
		}
	})
}
