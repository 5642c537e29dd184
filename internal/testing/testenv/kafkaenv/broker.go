package kafkaenv

import (
	"errors"
	"os"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

// BrokerOptions configure a real broker. The zero value is suitable for tests.
type BrokerOptions struct {
	// JVM replaces the default JVM flags, which favor startup time over throughput. Example: {"-Xmx1g"}.
	JVM []string
	// Login adds a second listener that requires authentication.
	Login *Login
}

// Login configures a TLS listener and its single SCRAM-SHA-512 user.
type Login struct {
	Addr, User, Password string
	Certificates         *testenv.Certificates
}

// Broker is one real Apache Kafka node in KRaft mode. Automatic topic creation is disabled.
type Broker struct {
	Cluster
	*jvm
}

// StartBroker downloads Kafka if necessary, starts a broker and waits until it serves requests.
func StartBroker(options BrokerOptions) (*Broker, error) {
	addr, err := testenv.ReserveAddr()
	if err != nil {
		return nil, err
	}
	controller, err := testenv.ReserveAddr()
	if err != nil {
		return nil, err
	}
	j, err := newJVM(DownloadBrokerJars, options.JVM)
	if err != nil {
		return nil, err
	}
	broker := &Broker{Cluster{[]string{addr}}, j}
	if err = broker.formatStorage(controller, options.Login); err == nil {
		err = broker.Start()
	}
	if err != nil {
		broker.Close()
		return nil, err
	}
	return broker, nil
}

func (b *Broker) formatStorage(controller string, login *Login) error {
	arguments := []string{"format", "--cluster-id", "ZnJlc2hldC10ZXN0aW5nIQ", "--config", "server.properties"}
	settings := map[string]string{
		"process.roles":             "broker,controller",
		"node.id":                   "1",
		"controller.quorum.voters":  "1@" + controller,
		"controller.listener.names": "CONTROLLER",
		"listeners":                 "PLAINTEXT://" + b.Addrs[0] + ",CONTROLLER://" + controller,
		"log.dirs":                  b.path("data"),
		"auto.create.topics.enable": "false",

		"offsets.topic.replication.factor":         "1",
		"offsets.topic.num.partitions":             "1",
		"transaction.state.log.replication.factor": "1",
		"transaction.state.log.min.isr":            "1",
		"transaction.state.log.num.partitions":     "1",
		"group.initial.rebalance.delay.ms":         "0",
		"log.cleaner.dedupe.buffer.size":           "2097152",
	}
	if login != nil {
		if err := login.configure(settings, b.path("keystore.pem")); err != nil {
			return err
		}
		arguments = append(arguments, "--add-scram", "SCRAM-SHA-512=[name="+login.User+",password="+login.Password+"]")
	}
	if err := b.writeProperties("server.properties", settings); err != nil {
		return err
	}
	if err := b.start("kafka.tools.StorageTool", arguments...); err != nil {
		return err
	}
	<-b.exited
	return b.waitForLog("Formatting", 1)
}

func (l *Login) configure(settings map[string]string, keystore string) error {
	settings["listeners"] += ",SASL_SSL://" + l.Addr
	settings["listener.security.protocol.map"] = "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL"
	settings["sasl.enabled.mechanisms"] = "SCRAM-SHA-512"
	settings["listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config"] = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
	settings["ssl.keystore.type"], settings["ssl.keystore.location"] = "PEM", keystore
	key, keyErr := os.ReadFile(l.Certificates.Key)
	certificate, err := os.ReadFile(l.Certificates.Cert)
	return errors.Join(keyErr, err, os.WriteFile(keystore, append(key, certificate...), 0o600))
}

// Start restarts a stopped or killed broker with the same address and data.
func (b *Broker) Start() error {
	if err := b.start("kafka.Kafka", "server.properties"); err != nil {
		return err
	}
	return b.waitForLog("Kafka Server started", 1)
}
