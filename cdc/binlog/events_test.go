package binlog

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

type eventCase struct {
	name      string
	appliesTo func(testenv.MySQLOptions) bool
	// setup runs before the source starts. The steps run while it is running.
	setup          string
	steps          []step
	cleanup        string
	usesAllColumns bool
}

type step struct {
	sql      string
	expected []string
}

func newStep(sql string, expected ...string) step { return step{sql, expected} }

func isMariaDB(kind testenv.MySQLOptions) bool { return kind.Flavor == testenv.MariaDB }
func isMySQL(kind testenv.MySQLOptions) bool   { return !isMariaDB(kind) }
func supportsTaggedGTIDs(kind testenv.MySQLOptions) bool {
	return kind.GTID && kind.Flavor != testenv.MySQL80
}
func isAnonymousMode(kind testenv.MySQLOptions) bool { return isMySQL(kind) && !kind.GTID }

// encodeInCharset returns SQL that runs statement as a client with this charset would send it.
func encodeInCharset(charset, statement string) string {
	return "SET @s = CONVERT('" + strings.ReplaceAll(statement, "'", "''") + "' USING " + charset + "); SET NAMES " + charset + "; PREPARE s FROM @s; EXECUTE s"
}

const useStatementFormat = "SET SESSION binlog_format = STATEMENT; "

var eventCases = []eventCase{
	{name: "rows", setup: "CREATE TABLE _other (id INT)", steps: []step{
		newStep("INSERT INTO t VALUES (2, 0), (3, NULL)", "insert t 2", "insert t 3"),
		newStep("UPDATE t SET v = 5 WHERE id = 3", "update t 3 [v]"),
		newStep("UPDATE t SET id = 4 WHERE id = 3", "update t 3>4 [id]"),
		newStep("INSERT INTO _other VALUES (1)"),
		newStep("UPDATE t, _other o SET t.v = 1, o.id = 2 WHERE t.id = 1", "update t 1 [v]"),
		newStep("FLUSH BINARY LOGS; DELETE FROM t WHERE id = 2", "delete t 2"),
		newStep("BEGIN; DELETE FROM t WHERE id = 4; SAVEPOINT s; DELETE FROM t WHERE id = 1; COMMIT", "delete t 4", "delete t 1"),
	}},
	{name: "statements in other charsets",
		setup: "CREATE TABLE `图片` (id INT); CREATE TABLE `é` (id INT); CREATE TABLE `臥` (id INT); CREATE TABLE `表` (id INT)", steps: []step{
			newStep(encodeInCharset("gbk", "TRUNCATE `图片`"), "invalidate 图片 truncate", "invalidate ͼƬ truncate"), // its bytes read as UTF-8
			newStep(encodeInCharset("latin1", "TRUNCATE `é`"), "invalidate é truncate"),
			newStep(encodeInCharset("gbk", "TRUNCATE `臥`"), "invalidate 臥 truncate"),                          // its second byte is ASCII
			newStep(encodeInCharset("sjis", "ALTER TABLE `表` COMMENT '表', ADD v INT"), "invalidate 表 schema"), // its second byte is a backslash
			newStep(encodeInCharset("dec8", "TRUNCATE `é`"), "invalidate db truncate"),                        // no decoder
		}},
	{name: "labels that information_schema corrupts", usesAllColumns: true,
		setup: "CREATE TABLE l (e ENUM('ok', 'why?', '😀', 'no🙁'), s SET('a', '?', '😀')); INSERT INTO l VALUES ('😀', 'a,😀')", steps: []step{
			newStep("DELETE FROM l", "delete l 😀,a,😀"),
			newStep("INSERT INTO l VALUES ('ok', 'a')", "insert l ok,a"),
			newStep("INSERT INTO l VALUES ('why?', '?,😀')", "insert l why?,?,😀"),
			newStep("UPDATE l SET e = 'no🙁' WHERE e = 'ok'", "update l ok,a>no🙁,a [e]"),
		}},
	{name: "events larger than a packet", setup: "CREATE TABLE b (a LONGBLOB, id INT)", steps: []step{
		newStep("INSERT INTO b VALUES (REPEAT('x', 9000000), 1); UPDATE b SET id = 2", "insert b 1", "update b 1>2 [id]"),
	}},
	{name: "no checksums", cleanup: "SET GLOBAL binlog_checksum = CRC32", steps: []step{
		newStep("SET GLOBAL binlog_checksum = NONE; UPDATE t SET v = 1", "update t 1 [v]"),
		newStep("FLUSH BINARY LOGS; UPDATE t SET v = 2", "update t 1 [v]"),
		newStep("SET GLOBAL binlog_checksum = CRC32; UPDATE t SET v = 3", "update t 1 [v]"),
	}},
	{name: "no transactions", setup: "CREATE TABLE m (id INT) ENGINE=MyISAM", steps: []step{
		newStep("BEGIN; INSERT INTO m VALUES (1); INSERT INTO t VALUES (2, 0); ROLLBACK", "insert m 1"),
	}},
	{name: "partial images", usesAllColumns: true, setup: "CREATE TABLE p (id INT PRIMARY KEY, a INT DEFAULT 7, b TEXT)", steps: []step{
		newStep("SET binlog_row_image = MINIMAL; INSERT INTO p (id, b) VALUES (1, 'x')", "insert p 1,?,x"),
		newStep("SET binlog_row_image = MINIMAL; UPDATE p SET a = NULL", "update p 1,?,?>1,NULL,? [a]"),
		newStep("SET binlog_row_image = NOBLOB; UPDATE p SET a = 2", "update p 1,NULL,?>1,2,? [a]"),
		newStep("SET binlog_row_image = MINIMAL; DELETE FROM p", "delete p 1,?,?"),
	}},
	{name: "partial JSON", appliesTo: isMySQL,
		setup: `CREATE TABLE j (a JSON, b JSON, id INT PRIMARY KEY); INSERT INTO j VALUES ('{}', JSON_OBJECT('k', 1, 'pad', REPEAT('x', 99)), 1), ('{}', '{"k": 1}', 2)`,
		steps: []step{newStep("SET binlog_row_value_options = PARTIAL_JSON; UPDATE j SET b = JSON_SET(b, '$.k', 2), id = id + 10",
			"update j 1>11 [a b id]", "update j 2>12 [a b id]")}},
	{name: "compressed transaction", appliesTo: isMySQL, setup: "CREATE TABLE c (pad TEXT, id INT)", steps: []step{
		newStep("SET binlog_transaction_compression = ON; BEGIN; INSERT INTO c VALUES (REPEAT('x', 9999), 1); UPDATE t SET v = 1; COMMIT",
			"insert c 1", "update t 1 [v]"),
	}},
	{name: "compressed events", appliesTo: isMariaDB, cleanup: "SET GLOBAL log_bin_compress = OFF",
		setup: "CREATE TABLE c (pad TEXT, id INT); SET GLOBAL log_bin_compress = ON", steps: []step{
			newStep("INSERT INTO c VALUES (REPEAT('x', 999), 1); UPDATE c SET id = 2; DELETE FROM c", "insert c 1", "update c 1>2 [id]", "delete c 2"),
			newStep("TRUNCATE /* "+strings.Repeat("x", 999)+" */ c", "invalidate c truncate"),
		}},
	{name: "XA", setup: "CREATE TABLE _other (id INT); XA START 'old'; INSERT INTO t VALUES (9, 0); XA END 'old'; XA PREPARE 'old'", steps: []step{
		newStep("XA START 'a'; UPDATE t SET v = 1 WHERE id = 1; XA END 'a'; XA PREPARE 'a'"),
		newStep("XA START 'b'; INSERT INTO t VALUES (2, 0); XA END 'b'; XA PREPARE 'b'"),
		newStep("XA ROLLBACK 'b'"),
		newStep("XA COMMIT 'a'", "update t 1 [v]"),
		newStep("XA START 'c'; INSERT INTO t VALUES (3, 0); XA END 'c'; XA COMMIT 'c' ONE PHASE", "insert t 3"),
		newStep("XA START 'd'; INSERT INTO _other VALUES (1); XA END 'd'; XA PREPARE 'd'; XA COMMIT 'd'"),
		newStep("XA COMMIT 'old'", "invalidate-cascading * gap"),
	}},
	{name: "tagged GTIDs", appliesTo: supportsTaggedGTIDs, steps: []step{
		newStep("SET gtid_next = 'AUTOMATIC:blue'; UPDATE t SET v = 1; UPDATE t SET v = 2", "update t 1 [v]", "update t 1 [v]"),
	}},
	{name: "statements on MySQL", appliesTo: isMySQL, steps: []step{newStep(useStatementFormat+"UPDATE t SET v = 1", "invalidate-cascading db statement")}},
	{name: "statements on MariaDB", appliesTo: isMariaDB, steps: []step{newStep(useStatementFormat+"UPDATE t SET v = 1", "invalidate-cascading * statement")}},
	{name: "statements with no effect", steps: []step{
		newStep("ALTER TABLE t ADD INDEX (v); UPDATE t SET v = 1", "update t 1 [v]"),
		newStep("CREATE INDEX i ON t (v, id); DROP INDEX i ON t; ANALYZE TABLE t; OPTIMIZE TABLE t; FLUSH TABLES t"),
		newStep("CREATE USER passing IDENTIFIED BY 'x'; GRANT SELECT ON t TO passing; SET PASSWORD FOR passing = PASSWORD_OF_Y; DROP USER passing"),
		newStep("CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW SET NEW.v = 1; CREATE PROCEDURE p() DELETE FROM t; DROP PROCEDURE p"),
		newStep("CREATE EVENT e ON SCHEDULE EVERY 1 YEAR STARTS NOW() + INTERVAL 1 DAY DO DELETE FROM t; DROP EVENT e"),
		newStep("CREATE TABLE IF NOT EXISTS t (id INT); CREATE TABLE _other (id INT); DROP TABLE _other; UPDATE t SET v = 2", "update t 1 [v]"),
	}},
	{name: "DDL", steps: []step{
		newStep("ALTER TABLE t MODIFY v INT FIRST", "invalidate t schema"),
		newStep("UPDATE t SET v = 5", "update t 1 [v]"),
		newStep("CREATE TABLE _new (c INT, id INT); RENAME TABLE t TO _old, _new TO t", "invalidate t truncate"),
		newStep("INSERT INTO t VALUES (7, 8)", "insert t 8"),
		newStep("TRUNCATE t; INSERT INTO t VALUES (7, 9)", "invalidate t truncate", "insert t 9"),
		newStep("CREATE TABLE later (id INT PRIMARY KEY)"),
		newStep("INSERT INTO later VALUES (1)", "insert later 1"),
		newStep("CREATE TABLE child (id INT, CONSTRAINT fk FOREIGN KEY (id) REFERENCES later (id) ON DELETE CASCADE)"),
		newStep("ALTER TABLE child DROP FOREIGN KEY fk", "invalidate-cascading child schema"),
		newStep("CREATE TABLE copy AS SELECT * FROM t", "invalidate copy schema"),
		newStep("CREATE OR REPLACE VIEW w AS SELECT id FROM t", "invalidate w schema"),
		newStep("DROP TABLE copy, _old, t", "invalidate copy truncate", "invalidate t truncate"),
	}},
	{name: "DDL that bypasses the binlog", steps: []step{
		newStep("SET sql_log_bin = 0; ALTER TABLE t ADD c TEXT FIRST; SET sql_log_bin = 1; UPDATE t SET v = 1", "invalidate-cascading t schema"),
		newStep("UPDATE t SET v = 2", "update t 1 [v]"),
	}},
	{name: "generated columns", usesAllColumns: true, appliesTo: isMySQL,
		setup: "CREATE TABLE g (id INT PRIMARY KEY, twice INT AS (id * 2), INDEX ((id + 1))); ALTER TABLE g ADD secret INT DEFAULT 5 INVISIBLE",
		steps: []step{newStep("INSERT INTO g (id) VALUES (1); UPDATE g SET id = 2; DELETE FROM g",
			"insert g 1,2,5", "update g 1,2,5>2,4,5 [id twice]", "delete g 2,4,5")}},
	{name: "hidden primary key", appliesTo: isAnonymousMode, cleanup: "SET GLOBAL show_gipk_in_create_table_and_information_schema = ON",
		setup: "SET GLOBAL show_gipk_in_create_table_and_information_schema = OFF, SESSION sql_generate_invisible_primary_key = ON; CREATE TABLE h (id BIGINT)",
		steps: []step{newStep("INSERT INTO h VALUES (42)", "insert h 42")}},
	{name: "hidden hash and periods", appliesTo: isMariaDB,
		setup: "CREATE TABLE h (a TEXT UNIQUE) WITH SYSTEM VERSIONING; SET system_versioning_alter_history = KEEP; ALTER TABLE h ADD id BIGINT;" +
			"CREATE TABLE e (id INT, s TIMESTAMP(6) AS ROW START, e TIMESTAMP(6) AS ROW END, PERIOD FOR SYSTEM_TIME (s, e)) WITH SYSTEM VERSIONING",
		steps: []step{
			newStep("INSERT INTO h VALUES ('x', 42); INSERT INTO e (id) VALUES (1)", "insert h 42", "insert e 1"),
			newStep("DELETE FROM h; DELETE FROM e", "delete h 42", "insert h 42", "delete e 1", "insert e 1"),
		}},
}

func TestEvents(t *testing.T) {
	for _, c := range eventCases {
		kinds := slices.DeleteFunc(listServerVersions(), func(kind testenv.MySQLOptions) bool { return c.appliesTo != nil && !c.appliesTo(kind) })
		t.Run(c.name, func(t *testing.T) { runOnSharedServers(t, kinds, c.run) })
	}
}

func (c eventCase) run(t *testing.T, f *fixture) {
	if c.cleanup != "" {
		t.Cleanup(func() { f.exec(c.cleanup) })
	}
	if c.setup != "" {
		f.exec(c.setup)
	}
	if c.usesAllColumns {
		f.columns = listAllColumns
	}
	password := "'y'"
	if f.isMariaDB() {
		password = "PASSWORD('y')"
	}
	f.startAtHead()
	for _, step := range c.steps {
		f.exec(strings.ReplaceAll(step.sql, "PASSWORD_OF_Y", password))
		require.Equal(t, step.expected, f.describeChanges(f.collectChanges()), step.sql)
	}

	// After any kind of event, resuming from the position must deliver no change twice.
	f.stop()
	f.launchSource()
	f.expectChanges()
}

func TestStatementsInvalidateIndirectlyWrittenTables(t *testing.T) {
	runOnSharedServers(t, listServerVersions(), func(t *testing.T, f *fixture) {
		file := filepath.Join(t.TempDir(), "rows")
		require.NoError(t, os.WriteFile(file, []byte("5\n"), 0o600))
		mysql.RegisterLocalFile(file)
		other, _ := f.server.CreateDatabase(t)
		in := strings.NewReplacer("OTHER", other, "WATCHED", f.database, "PATH", file)
		f.exec(in.Replace(`SET GLOBAL local_infile = ON; USE OTHER; CREATE TABLE o (id INT); CREATE VIEW w AS SELECT * FROM WATCHED.t;
			CREATE TRIGGER g AFTER INSERT ON o FOR EACH ROW UPDATE WATCHED.t SET v = v + 1;
			CREATE FUNCTION f() RETURNS INT DETERMINISTIC BEGIN UPDATE WATCHED.t SET v = v + 1; RETURN 1; END`))
		expected := "invalidate-cascading db statement"
		if f.isMariaDB() {
			expected = "invalidate-cascading * statement"
		}
		f.startAtHead()
		for _, write := range []string{"INSERT INTO o VALUES (1)", "DO f()", "UPDATE w SET v = 9", "LOAD DATA LOCAL INFILE 'PATH' INTO TABLE o"} {
			f.exec(in.Replace("USE OTHER; " + useStatementFormat + write))
			require.Equal(t, []string{expected}, f.describeChanges(f.collectChanges()), write)
		}
	})
}
