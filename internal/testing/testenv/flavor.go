package testenv

import "slices"

// Flavor is a server product and version.
type Flavor string

// The servers that Freshet supports.
const (
	MySQL80 Flavor = "mysql-8.0"
	MySQL84 Flavor = "mysql-8.4"
	MySQL96 Flavor = "mysql-9.6"
	MariaDB Flavor = "mariadb"
	Redis70 Flavor = "redis-7.0"
	Redis8  Flavor = "redis-8"
	Valkey  Flavor = "valkey"
)

// flavorSpec describes how to identify and install a flavor's server.
type flavorSpec struct {
	program string
	version string // regexp that the output of `program --version` must match
	conda   string // conda-forge package, if there is one
	debian  string // Debian package, if there is one
}

var flavorSpecs = map[Flavor]flavorSpec{
	MySQL80: {program: "mysqld", version: `Ver 8\.0\.`, conda: "mysql-server=8.0"},
	MySQL84: {program: "mysqld", version: `Ver 8\.4\.`, conda: "mysql-server=8.4"},
	MySQL96: {program: "mysqld", version: `Ver 9\.6\.`, conda: "mysql-server=9.6"},
	MariaDB: {program: "mariadbd", version: `Ver (10\.11|1[1-9])\.`, debian: "mariadb-server-core mariadb-client-core"},
	Redis70: {program: "redis-server", version: `Redis server v=7\.0\.`, conda: "redis-server=7.0", debian: "redis-tools redis-server"},
	Redis8:  {program: "redis-server", version: `Redis server v=8\.`, conda: "redis-server=8.8", debian: "redis-tools redis-server"},
	Valkey:  {program: "valkey-server", version: `v=\d`, conda: "valkey-server=9"},
}

// MySQLFlavors returns the SQL servers that a test should cover: the default
// one and MariaDB, or every one under the build tag `all`.
func MySQLFlavors() []Flavor {
	if All {
		return []Flavor{MySQL80, MySQL84, MySQL96, MariaDB}
	}
	return slices.Compact([]Flavor{defaultMySQL(), MariaDB})
}

// RedisFlavors returns the Redis servers that a test should cover: the default
// one, or every one under the build tag `all`.
func RedisFlavors() []Flavor {
	if All {
		return []Flavor{Redis70, Redis8, Valkey}
	}
	return []Flavor{defaultRedis()}
}

func defaultMySQL() Flavor { return selectAvailable(MySQL84, MySQL80, MySQL96, MariaDB) }
func defaultRedis() Flavor { return selectAvailable(Redis8, Valkey, Redis70) }

// selectAvailable returns the first of flavors that is installed or can be installed. If there is
// none it returns flavors[0], whose startup error then gives the installation command.
func selectAvailable(flavors ...Flavor) Flavor {
	for _, flavor := range flavors {
		if _, err := locateServer(flavor); err == nil {
			return flavor
		}
	}
	return flavors[0]
}
