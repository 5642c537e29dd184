package kafka

import (
	"crypto/tls"

	"github.com/segmentio/kafka-go/sasl"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/cdc/kafka/internal/broker"
	"github.com/freshet-cache/freshet/cdc/kafka/internal/format"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/schema"
)

// LoadCredentials returns the TLS configuration and the SASL mechanism with which to
// send an application's events. Each is nil unless settings enable it.
func LoadCredentials(settings *config.Kafka) (*tls.Config, sasl.Mechanism, error) {
	return broker.LoadCredentials(settings)
}

// NewEventValidator returns a function that rejects an application's message if a
// consumer could not decode it with definitions. checkEvict is as for [NewConsumer].
func NewEventValidator(cfg *config.Config, definitions map[schema.Name]*schema.Table, checkEvict func(string, map[string]string) error) (func(message []byte) error, error) {
	server, err := cfg.MySQL.DriverConfig(cfg.MySQL.DSN)
	if err != nil {
		return nil, err
	}
	tables := &format.Tables{RowLayouts: map[schema.Name]*cdc.RowLayout{}, Watches: func(schema.Name) bool { return false }}
	for name, table := range definitions {
		layout := &cdc.RowLayout{Table: table}
		for _, column := range table.Columns {
			layout.Columns = append(layout.Columns, column.Name)
		}
		tables.RowLayouts[name] = layout
	}
	decoder, err := format.NewDecoder(format.Options{Format: "freshet", Schema: server.DBName, CheckEvict: checkEvict})
	return func(message []byte) error { return decoder.Decode(nil, message, tables, &format.Result{}) }, err
}
