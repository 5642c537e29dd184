package config

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDriverConfig(t *testing.T) {
	for dsn, expected := range map[string][4]string{
		"u:p@ss/:@tcp(db:3307)/shop":                {"u", "p@ss/:", "db:3307", "shop"},
		"u@unix(/run/mysqld.sock)/":                 {"u", "", "/run/mysqld.sock", ""},
		"mysql:pw@tcp(db)/shop":                     {"mysql", "pw", "db:3306", "shop"},
		"mysql://u:p%2F%3F@ss@db/shop?loc=Etc/UTC":  {"u", "p/?@ss", "db:3306", "shop"},
		"MySQL://u%3Av@[::1]:3307/a%2Fb?timeout=1s": {"u:v", "", "[::1]:3307", "a/b"},
		"mysql://db": {"", "", "db:3306", ""},
	} {
		driver, err := MySQL{}.DriverConfig(dsn)
		require.NoError(t, err, dsn)
		assert.Equal(t, expected, [4]string{driver.User, driver.Passwd, driver.Addr, driver.DBName}, dsn)
	}
}

func TestDriverHidesThePassword(t *testing.T) {
	for _, dsn := range []string{
		"", "u:hunter2@db:3306", "u:hunter2/x", "u:hunter2@tcp(db)/shop?strict=true", "postgres://u:hunter2@db/shop",
		"mysql://u:hunter2#@db/shop", "mysql://u:1/hunter2@db", "mysql://u:1?hunter2@db/shop", "mysql://u:hunter2@db/s?timeout=x",
	} {
		_, err := MySQL{}.DriverConfig(dsn)
		require.Error(t, err, dsn)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestDriverWithTLSNeverFallsBack(t *testing.T) {
	driver, err := MySQL{TLS: &TLS{}}.DriverConfig("u@tcp(db.example.com)/shop?tls=preferred")
	require.NoError(t, err)
	assert.Equal(t, "db.example.com", driver.TLS.ServerName)
	assert.False(t, driver.TLS.InsecureSkipVerify)
	assert.False(t, driver.AllowFallbackToPlaintext)
}
