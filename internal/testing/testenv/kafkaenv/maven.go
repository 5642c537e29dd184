package kafkaenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const (
	kafkaVersion    = "4.4.0"
	debeziumVersion = "3.7.1.Final"

	// Both JVMs need a logging backend to report why a start failed.
	loggerArtifact = "org.slf4j:slf4j-simple:1.7.36"
)

// DownloadBrokerJars returns a cached directory with the jars of Kafka and its tools.
func DownloadBrokerJars() (string, error) {
	return resolveArtifacts("kafka-"+kafkaVersion,
		"org.apache.kafka:kafka_2.13:"+kafkaVersion, "org.apache.kafka:kafka-tools:"+kafkaVersion, loggerArtifact)
}

// downloadDebeziumJars returns a cached directory with the jars of the connector and of the Kafka
// Connect version that it depends on.
func downloadDebeziumJars() (string, error) {
	return resolveArtifacts("debezium-"+debeziumVersion, "io.debezium:debezium-connector-mysql:"+debeziumVersion, loggerArtifact)
}

// resolveArtifacts returns a directory in the user's cache with the jars of artifacts and their
// dependencies. The directory is created atomically.
func resolveArtifacts(name string, artifacts ...string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	jars := filepath.Join(cache, "freshet", "jars", name)
	if _, err := os.Stat(jars); err == nil {
		return jars, nil
	}
	if err := os.MkdirAll(filepath.Dir(jars), 0o750); err != nil {
		return "", err
	}
	work, err := os.MkdirTemp(filepath.Dir(jars), "download-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(work)

	if err := os.WriteFile(filepath.Join(work, "pom.xml"), formatPOM(artifacts), 0o600); err != nil {
		return "", err
	}
	maven := exec.Command("mvn", "--batch-mode", "--quiet", "-DincludeScope=runtime", "-DoutputDirectory=jars",
		"org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies")
	maven.Dir = work
	if output, err := maven.CombinedOutput(); err != nil {
		return "", fmt.Errorf("downloading %s, which needs Maven and Java 17 or later: %w\n%s", name, err, output)
	}
	if err := os.Rename(filepath.Join(work, "jars"), jars); err != nil && !os.IsExist(err) {
		return "", err
	}
	return jars, nil
}

func formatPOM(artifacts []string) []byte {
	text := []byte("<project><modelVersion>4.0.0</modelVersion>" +
		"<groupId>freshet</groupId><artifactId>jars</artifactId><version>1</version><dependencies>")
	for _, artifact := range artifacts {
		part := strings.Split(artifact, ":")
		text = fmt.Appendf(text, "<dependency><groupId>%s</groupId><artifactId>%s</artifactId><version>%s</version></dependency>",
			part[0], part[1], part[2])
	}
	return append(text, "</dependencies></project>"...)
}
