package testenv

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// createAccountsSQL has one statement per line, as the servers' bootstrap modes require.
var createAccountsSQL = strings.NewReplacer("$root", RootPassword, "$reader", ReaderUser, "$password", ReaderPassword).Replace(`FLUSH PRIVILEGES;
CREATE USER 'root'@'%' IDENTIFIED BY '$root';
GRANT ALL ON *.* TO 'root'@'%' WITH GRANT OPTION;
CREATE USER '$reader'@'%' IDENTIFIED BY '$password';
GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO '$reader'@'%';
`)

// dropMariaDBAccounts removes the default accounts, which would take precedence over the test accounts.
const dropMariaDBAccounts = "DELETE FROM mysql.global_priv WHERE User IN ('', 'root');\n"

// ensureDataTemplate returns a cached data directory to copy for each new server, because
// initializing a data directory takes several times longer than starting a server.
func ensureDataTemplate(flavor Flavor, server program) (string, error) {
	inputs := sha256.Sum256(fmt.Append(nil, server.version, createAccountsSQL, buildBaseArgs(flavor, server, "", "")))
	dir, err := ensureCacheDir("data", fmt.Sprintf("%s-%x", flavor, inputs[:6]), func(dir string) error {
		if err := os.Mkdir(dir, 0o700); err != nil {
			return err
		}
		if flavor == MariaDB {
			return initializeMariaDB(server, dir)
		}
		return initializeMySQL(flavor, server, dir)
	})
	return filepath.Join(dir, "data"), err
}

func initializeMySQL(flavor Flavor, server program, dir string) error {
	data, script := filepath.Join(dir, "data"), filepath.Join(dir, "accounts.sql")
	if err := os.WriteFile(script, []byte(createAccountsSQL), 0o600); err != nil {
		return err
	}
	_, err := runCommand(server.newCommand(append(buildBaseArgs(flavor, server, data, dir),
		"--initialize", "--init-file="+script, "--innodb-doublewrite=0", "--innodb-flush-method=nosync")...))
	if err != nil {
		return err
	}
	return os.Remove(filepath.Join(data, "auto.cnf")) // so that each copy generates its own server_uuid
}

func initializeMariaDB(server program, dir string) error {
	script := filepath.Join(dir, "accounts.sql")
	if err := os.WriteFile(script, []byte(dropMariaDBAccounts+createAccountsSQL), 0o600); err != nil {
		return err
	}
	installer := program{path: filepath.Join(server.baseDir(), "bin", "mariadb-install-db"), env: server.env}
	_, err := runCommand(installer.newCommand(append(buildBaseArgs(MariaDB, server, filepath.Join(dir, "data"), dir),
		"--extra-file="+script, "--skip-test-db", "--debug-no-sync")...))
	return err
}

// buildBaseArgs returns the flags that are common to initializing a data directory and running a server.
func buildBaseArgs(flavor Flavor, server program, data, temp string) []string {
	args := []string{
		"--no-defaults", "--basedir=" + server.baseDir(), "--datadir=" + data, "--tmpdir=" + temp,
		"--skip-name-resolve", "--innodb-buffer-pool-size=64M", "--innodb-log-buffer-size=8M",
		"--innodb-use-native-aio=0", // the system-wide limit would cap the number of servers
		// Match the vendors' default. conda-forge's build defaults to utf8mb3, and Debian's relies on a config file.
		"--character-set-server=utf8mb4",
	}
	if flavor == MariaDB {
		args = append(args, "--innodb-log-file-size=32M")
	} else {
		args = append(args, "--innodb-redo-log-capacity=64M", "--collation-server=utf8mb4_0900_ai_ci")
	}
	if os.Geteuid() == 0 {
		args = append(args, "--user=root")
	}
	return args
}

// baseDir returns the parent of the server's bin, lib and share directories.
func (p program) baseDir() string {
	path := p.path
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	return filepath.Dir(filepath.Dir(path))
}
