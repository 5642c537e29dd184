package mysqldb

// SessionVariable is a session variable that Freshet's statements depend on.
type SessionVariable struct {
	Name, Value string // Value is a SQL expression
}

// SessionVariables are set on every session that Freshet uses, overriding the server's defaults.
var SessionVariables = []SessionVariable{
	{"time_zone", "'+00:00'"},
	{"sql_big_selects", "1"},       // otherwise max_join_size rejects loads and key listings
	{"sql_auto_is_null", "0"},      // otherwise IS NULL matches the session's last inserted row
	{"sql_quote_show_create", "1"}, // otherwise a name such as `set` or 1e1 is misparsed in SHOW CREATE output
}

// emptyStringMode is the sql_mode flag that makes MariaDB treat every empty string as NULL.
const emptyStringMode = "EMPTY_STRING_IS_NULL"

// SQLModeClause is a suffix for a SET statement that removes emptyStringMode on MariaDB. It keeps
// the other sql_mode flags, because the queries in the config file may depend on them.
const SQLModeClause = " /*M! , sql_mode = REPLACE(@@sql_mode, '" + emptyStringMode + "', SPACE(0)) */"
