package kafkaenv

import (
	"net"
	"strconv"
	"strings"

	"github.com/go-sql-driver/mysql"
)

// DebeziumOptions configure Debezium's source database and destination cluster.
type DebeziumOptions struct {
	Kafka Cluster
	// DSN names the database to capture, and an account that may lock tables.
	DSN string
	// Connectors maps each connector's topic prefix to its property overrides. The defaults are JSON
	// with schemas, and no snapshot of existing rows.
	Connectors map[string]map[string]string
	// JVM replaces the default JVM flags, as in BrokerOptions.
	JVM []string
}

// Debezium runs Debezium's MySQL connector in a standalone Kafka Connect worker. It creates its own
// topics, with one partition by default.
type Debezium struct {
	*jvm
	files []string // properties files: the Connect worker's, then each connector's
}

// StartDebezium downloads Debezium if necessary, starts it and waits until every connector is
// reading the binlog.
func StartDebezium(options DebeziumOptions) (*Debezium, error) {
	j, err := newJVM(downloadDebeziumJars, options.JVM)
	if err != nil {
		return nil, err
	}
	debezium := &Debezium{jvm: j}
	if err = debezium.configure(options); err == nil {
		err = debezium.Start()
	}
	if err != nil {
		debezium.Close()
		return nil, err
	}
	return debezium, nil
}

func (d *Debezium) configure(options DebeziumOptions) error {
	server, err := mysql.ParseDSN(options.DSN)
	if err != nil {
		return err
	}
	host, port, err := net.SplitHostPort(server.Addr)
	if err != nil {
		return err
	}
	d.files = []string{"connect.properties"}
	for prefix, overrides := range options.Connectors {
		file := prefix + ".connector.properties"
		d.files = append(d.files, file)
		err := d.writeProperties(file, map[string]string{
			"name":                  prefix,
			"topic.prefix":          prefix,
			"connector.class":       "io.debezium.connector.mysql.MySqlConnector",
			"database.hostname":     host,
			"database.port":         port,
			"database.user":         server.User,
			"database.password":     server.Passwd,
			"database.include.list": server.DBName,
			"database.server.id":    strconv.Itoa(5400 + len(d.files)),
			"snapshot.mode":         "no_data",

			"schema.history.internal":                   "io.debezium.storage.file.history.FileSchemaHistory",
			"schema.history.internal.file.filename":     d.path(prefix + ".history"),
			"topic.creation.default.replication.factor": "1",
			"topic.creation.default.partitions":         "1",
		}, overrides)
		if err != nil {
			return err
		}
	}
	return d.writeProperties(d.files[0], map[string]string{
		"bootstrap.servers":            strings.Join(options.Kafka.Addrs, ","),
		"listeners":                    "http://127.0.0.1:0",
		"key.converter":                "org.apache.kafka.connect.json.JsonConverter",
		"value.converter":              "org.apache.kafka.connect.json.JsonConverter",
		"offset.storage.file.filename": d.path("offsets"),
		"offset.flush.interval.ms":     "1000",
		"plugin.discovery":             "service_load",
	})
}

// Start restarts a stopped or killed Debezium from its saved offsets.
func (d *Debezium) Start() error {
	if err := d.start("org.apache.kafka.connect.cli.ConnectStandalone", d.files...); err != nil {
		return err
	}
	return d.waitForLog("Connected to binlog at", len(d.files)-1)
}
