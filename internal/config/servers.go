package config

import "time"

// Redis configures the connection to a single server, a cluster or a Sentinel group.
type Redis struct {
	URL      string    `yaml:"url"`
	Cluster  *Cluster  `yaml:"cluster"`
	Sentinel *Sentinel `yaml:"sentinel"`
	TLS      *TLS      `yaml:"tls"`
}

// Cluster configures the connection to a Redis Cluster.
type Cluster struct {
	Addresses []string `yaml:"addresses"`
	Username  string   `yaml:"username"`
	Password  string   `yaml:"password" text:"exact"`
}

// Sentinel configures the connection to a Redis master that is discovered through sentinels.
type Sentinel struct {
	Master           string   `yaml:"master"`
	Addresses        []string `yaml:"addresses"`
	Username         string   `yaml:"username"`
	Password         string   `yaml:"password" text:"exact"`
	SentinelPassword string   `yaml:"sentinel_password" text:"exact"`
	DB               int      `yaml:"db" min:"0"`
}

// MySQL configures the connections to the source database.
type MySQL struct {
	DSN            string        `yaml:"dsn"`
	Binlog         bool          `yaml:"binlog" default:"true"`
	Replicas       []string      `yaml:"replicas" text:"whole"`
	MaxConnections int           `yaml:"max_connections" default:"8" min:"1" max:"10000"`
	QueryTimeout   time.Duration `yaml:"query_timeout" default:"5s" min:"1ms"`
	ServerID       uint32        `yaml:"server_id" min:"1" max:"4294967295"` // 0 for a random one
	TLS            *TLS          `yaml:"tls"`
}

// Kafka configures the consumption and publication of changes through Kafka.
type Kafka struct {
	Brokers []string  `yaml:"brokers"`
	Group   string    `yaml:"group"`
	TLS     *TLS      `yaml:"tls"`
	SASL    *SASL     `yaml:"sasl"`
	Consume []Consume `yaml:"consume"`
	Publish *Publish  `yaml:"publish"`
}

// SASL holds the credentials for Kafka.
type SASL struct {
	Mechanism string `yaml:"mechanism" default:"plain" oneof:"plain scram-sha-256 scram-sha-512"`
	Username  string `yaml:"username"`
	Password  string `yaml:"password" text:"exact"`
}

// Consume lists topics to consume that share a message format.
type Consume struct {
	Topics          []string `yaml:"topics"`
	Format          string   `yaml:"format" oneof:"debezium canal maxwell freshet"`
	DeadLetterTopic string   `yaml:"dead_letter_topic"`
	Table           string   `yaml:"table"`     // for messages that contain no table name
	TimeZone        string   `yaml:"time_zone"` // of TIMESTAMP values that have no zone
}

// Publish configures the topic to which the leader sends each change.
type Publish struct {
	Topic   string              `yaml:"topic"`
	Columns map[string][]string `yaml:"columns"` // by table: columns to send in addition to those that caches need
}
