// Package config parses and validates the YAML file that the worker and the client share.
//
// Struct tags define the file's grammar. `yaml` names a setting, `default` gives its default value,
// and `min`, `max` and `oneof` restrict its values. Strings are trimmed, and a list may be written
// as one comma-separated string. The tag `text:"exact"` disables trimming and allows an empty
// string, and `text:"whole"` disables splitting at commas.
//
// A Config may also be built in code. It then has no defaults and no line numbers.
package config

import (
	"fmt"
	"strings"
	"time"
)

// Config holds all settings of a config file.
type Config struct {
	Namespace    string         `yaml:"namespace" default:"default"`
	MaxStaleness time.Duration  `yaml:"max_staleness" default:"1m" min:"100ms"`
	SweepRate    int            `yaml:"sweep_rate" default:"20000" min:"1"`
	MySQL        MySQL          `yaml:"mysql"`
	Redis        Redis          `yaml:"redis"`
	HTTP         HTTP           `yaml:"http"`
	Kafka        *Kafka         `yaml:"kafka"`
	Audit        Audit          `yaml:"audit"`
	Client       ClientSettings `yaml:"client"`
	Caches       []*Cache       `yaml:"caches"` // in file order

	sourceMap
}

// HTTP configures the worker's HTTP listener.
type HTTP struct {
	Listen string `yaml:"listen" default:"127.0.0.1:8470"`
	Token  string `yaml:"token"`
	TLS    *TLS   `yaml:"tls"`
}

// Audit configures the worker's continuous comparison of Redis with MySQL.
type Audit struct {
	Rate float64 `yaml:"rate" default:"10" min:"0" max:"1000000"` // keys per second; 0 is off
}

// ClientSettings configure the Go client. They also apply to the HTTP API, which uses that client.
type ClientSettings struct {
	LocalBytes      int64         `yaml:"local_size" default:"64MB" min:"1KB" unit:"bytes"`
	BreakerFailures int           `yaml:"breaker_failures" default:"5" min:"1" max:"1000000"`
	BreakerPause    time.Duration `yaml:"breaker_pause" default:"5s" min:"1ms"`
}

// Location is a line of a config file. It is zero for a Config built in code.
type Location struct {
	File string
	Line int
}

// String returns "file:line", or only the file name if Line is 0.
func (l Location) String() string {
	if l.Line == 0 {
		return l.File
	}
	return fmt.Sprintf("%s:%d", l.File, l.Line)
}

// Errorf is like fmt.Errorf, but prefixes the message with the location unless it is zero.
func (l Location) Errorf(format string, args ...any) error {
	err := fmt.Errorf(format, args...)
	if l == (Location{}) {
		return err
	}
	return fmt.Errorf("%s: %w", l, err)
}

// sourceMap records the line on which each setting under basePath is written.
type sourceMap struct {
	file     string
	basePath []string
	lines    map[string]int // by pathKey
}

// Locate returns the location of the setting at path, or of its nearest ancestor if the file omits
// it. List items are indexed from 0: Locate("depends_on", "0", "bind").
func (o *sourceMap) Locate(path ...string) Location {
	path = append(o.basePath[:len(o.basePath):len(o.basePath)], path...)
	for ; len(path) > 0; path = path[:len(path)-1] {
		if line, ok := o.lines[pathKey(path)]; ok {
			return Location{o.file, line}
		}
	}
	return Location{o.file, o.lines[""]}
}

func pathKey(path []string) string { return strings.Join(path, "\x00") }
