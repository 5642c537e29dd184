package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// Role identifies the kind of program that reads the file.
type Role uint8

const (
	// Worker uses and validates every section.
	Worker Role = iota
	// Client neither expands ${VAR} nor validates the `http` and `kafka` sections. The file may omit
	// `mysql` and `redis`, because the application can supply its own connections.
	Client
)

// Load reads the file at path and passes its contents to Parse.
func Load(path string, role Role) (*Config, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("reading the config file: %w (`freshet init` writes one)", err)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the config file: %w", err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return nil, fmt.Errorf("reading the config file: %w", err)
	}
	return Parse(path, data, role)
}

// Parse decodes data, applies the defaults and runs every check that needs no server. The error has
// one line per problem, prefixed with "name:line: ". Relative paths in the file are resolved against
// the directory of name.
func Parse(name string, data []byte, role Role) (*Config, error) {
	problems := &problemList{file: name}
	root := parseTree(data, problems)
	if err := problems.joinErrors(); err != nil {
		return nil, err
	}
	cfg := &Config{sourceMap: sourceMap{file: name, lines: map[string]int{"": root.line}}}
	d := &decoder{problems: problems, role: role, lines: cfg.lines, failed: map[string]bool{}}
	d.decode(root, reflect.ValueOf(cfg).Elem(), nil, "")
	if root.kind == mappingNode {
		validator{decoder: d, source: &cfg.sourceMap}.checkConfig(cfg)
	}
	if err := problems.joinErrors(); err != nil {
		return nil, err
	}
	return cfg, nil
}

// problemList collects the errors in a config file. A message must not quote a value that could be a
// secret; the line number identifies the value instead.
type problemList struct {
	file string
	list []problem
}

type problem struct {
	line    int
	message string
}

func (p *problemList) add(line int, format string, args ...any) {
	p.list = append(p.list, problem{max(line, 1), fmt.Sprintf(format, args...)})
}

func (p *problemList) joinErrors() error {
	slices.SortFunc(p.list, func(a, b problem) int {
		return cmp.Or(cmp.Compare(a.line, b.line), strings.Compare(a.message, b.message))
	})
	var errs []error
	for i, found := range p.list {
		location := Location{p.file, found.line}
		if i == maxProblems {
			errs = append(errs, location.Errorf("and %d more problems", len(p.list)-i))
			break
		}
		errs = append(errs, location.Errorf("%s", found.message))
	}
	return errors.Join(errs...)
}

// formatPath formats path for an error message: "caches.user.depends_on[0].bind".
func formatPath(path []string) string {
	var b strings.Builder
	for _, step := range path {
		if _, err := strconv.Atoi(step); err == nil {
			b.WriteString("[" + step + "]")
		} else {
			b.WriteString("." + redactKey(step))
		}
	}
	return cmp.Or(strings.TrimPrefix(b.String(), "."), "the file")
}

// redactKey truncates key at the first character that is not valid in a setting name. The rest could
// be a secret that was written without a space after the colon, as in {password:secret}.
func redactKey(key string) string {
	if name := keyPrefixRegexp.FindString(key); name != key {
		return name + "…"
	}
	return key
}
