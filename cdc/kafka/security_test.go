package kafka

import (
	"crypto/tls"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

func TestTLSAndSASL(t *testing.T) {
	const consume = "consume: [{topics: [changes], format: debezium}]"
	certificates := testenv.SharedCertificates(t)
	pair, err := tls.LoadX509KeyPair(certificates.Cert, certificates.Key)
	require.NoError(t, err)
	secure := "tls: {ca: '" + certificates.CA + "'}"

	for _, mechanism := range []string{"plain", "scram-sha-256", "scram-sha-512"} {
		t.Run(mechanism, func(t *testing.T) {
			env := newEnvironment(t, seedOnePartition(), kfake.TLS(&tls.Config{Certificates: []tls.Certificate{pair}}),
				kfake.EnableSASL(), kfake.Superuser(strings.ToUpper(mechanism), "freshet", "right-password"))
			login := "sasl: {mechanism: " + mechanism + ", username: freshet, password: right-password}"

			cfg := env.buildConfig(consume, secure, login)
			require.NoError(t, Check(t.Context(), cfg.Kafka))
			env.startMember(newSink(), cfg).waitForStreams(1, 1)

			err := Check(t.Context(), env.buildConfig(consume, secure, strings.Replace(login, "right", "wrong", 1)).Kafka)
			require.ErrorContains(t, err, "kafka.sasl")
			assert.NotContains(t, err.Error(), "wrong-password")
			assert.ErrorContains(t, Check(t.Context(), env.buildConfig(consume, login).Kafka), "kafka.tls")
			assert.ErrorContains(t, Check(t.Context(), env.buildConfig(consume, login, "tls: {server_name: localhost}").Kafka), "kafka.tls.ca")
		})
	}
}

func TestCheckNamesEveryMissingTopic(t *testing.T) {
	env := newEnvironment(t, seedOnePartition(), kfake.AllowAutoTopicCreation())
	err := Check(t.Context(), env.buildConfig("consume: [{topics: [changes], format: canal, dead_letter_topic: dead}]", "publish: {topic: out}").Kafka)
	assert.EqualError(t, err, "topic dead: the topic does not exist: create it, or correct its name\n"+
		"topic out: the topic does not exist: create it, or correct its name")
}
