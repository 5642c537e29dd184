package config

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"strings"

	"github.com/go-sql-driver/mysql"
)

// These errors replace those of the DSN and URL parsers, which quote the input and its password.
var (
	errNoDSN    = errors.New("not set; write user:password@tcp(host:3306)/database, or ${MYSQL_DSN} to take it from the environment")
	errDSN      = errors.New("not a valid DSN; write user:password@tcp(host:3306)/database or mysql://user:password@host:3306/database")
	errMySQLURL = errors.New("not a valid URL; write mysql://user:password@host:3306/database, and percent-encode any / ? # or % in the password")
)

// DriverConfig converts dsn to the MySQL driver's config and applies `mysql.tls`. dsn is a DSN or a
// mysql:// URL, of the primary or of a replica. Errors never quote dsn.
func (m MySQL) DriverConfig(dsn string) (*mysql.Config, error) {
	driver, err := parseDSN(dsn)
	if err != nil || m.TLS == nil {
		return driver, err
	}
	if driver.TLS, err = m.TLS.ClientConfig(); err != nil {
		return nil, err
	}
	host, _, _ := net.SplitHostPort(driver.Addr) // a Unix socket has no host
	driver.TLS.ServerName = cmp.Or(driver.TLS.ServerName, host, "localhost")
	driver.AllowFallbackToPlaintext = false
	return driver, nil
}

func parseDSN(dsn string) (*mysql.Config, error) {
	if dsn == "" { // the driver would default to 127.0.0.1:3306
		return nil, errNoDSN
	}
	if scheme, _, _ := strings.Cut(dsn, "://"); strings.EqualFold(scheme, "mysql") {
		return parseMySQLURL(dsn)
	}
	driver, err := parseDriverDSN(dsn)
	if err != nil || driver.Net != "unix" && !strings.HasPrefix(driver.Net, "tcp") {
		return nil, errDSN
	}
	return driver, nil
}

func parseMySQLURL(text string) (*mysql.Config, error) {
	u, err := url.Parse(text)
	// An @ after the host means that part of an unescaped password was parsed as the path or query.
	if err != nil || u.Hostname() == "" || u.Fragment != "" || strings.Contains(u.EscapedPath()+u.RawQuery, "@") {
		return nil, errMySQLURL
	}
	address := net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "3306"))
	database := url.PathEscape(strings.TrimPrefix(u.Path, "/"))
	driver, err := parseDriverDSN("tcp(" + address + ")/" + database + "?" + strings.ReplaceAll(u.RawQuery, "/", "%2F"))
	if err != nil {
		return nil, errMySQLURL
	}
	driver.User = u.User.Username()
	driver.Passwd, _ = u.User.Password()
	return driver, nil
}

// parseDriverDSN calls mysql.ParseDSN, and converts its panic on the parameter "strict" to an error.
func parseDriverDSN(dsn string) (driver *mysql.Config, err error) {
	defer func() {
		if recover() != nil {
			err = errDSN
		}
	}()
	return mysql.ParseDSN(dsn)
}
