package faults

import (
	"encoding/csv"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"
	"github.com/stretchr/testify/require"
)

// script is one case.
type script struct {
	name string
	// options holds the words of the "with" steps: names from [topologies] and [scriptOptions].
	options           []string
	flags, eachValues []string
	steps             []step
}

var scriptOptions = []string{
	"slow",          // only under the build tag `all`
	"dialects",      // on MySQL and MariaDB; under `all`, on every version
	"every-sql",     // under `all`, on every SQL server
	"gtid-modes",    // under `all`, on MySQL with and without GTIDs, and on MariaDB
	"mysql",         // on MySQL only; under `all`, on every version
	"mariadb",       // on MariaDB only
	"gtid",          // on MySQL with GTIDs only
	"every-redis",   // under `all`, on every Redis and Valkey
	"variant-scans", // tracking may be briefly unavailable, so collation variants may be found by a scan
	"exclusive",     // runs while no other case uses its SQL server
	"dedicated-sql", // on a dedicated SQL server, which it may stop
	"replica",       // on a dedicated SQL server that has a replica
	"proxy",         // workers reach SQL through a proxy
	"sql-tls",       // workers connect to SQL over TLS only
	"redis-tls",     // Redis accepts only TLS
	"acl",           // workers log in to Redis as a user with no permissions yet
}

func (s script) hasOption(word string) bool { return slices.Contains(s.options, word) }

func (s script) needsDedicatedSQL() bool {
	return s.hasOption("dedicated-sql") || s.hasOption("replica") || s.hasOption("sql-tls") || len(s.flags) > 0
}

type step struct {
	location              string
	condition, verb, text string
}

type steps map[string]func(d *deployment, text string)

var verbs = func() steps {
	all := steps{}
	for _, table := range []steps{workerSteps, keySteps, sqlSteps, redisSteps} {
		maps.Copy(all, table)
	}
	return all
}()

func readScripts(t *testing.T) (scripts []script) {
	paths, err := filepath.Glob("testdata/*.txtar")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		archive, err := txtar.ParseFile(path)
		require.NoError(t, err)
		line := 0
		commonSteps := readSteps(path, &line, archive.Comment)
		for _, section := range archive.Files {
			line++
			s := script{name: strings.TrimSuffix(filepath.Base(path), ".txtar") + "/" + section.Name}
			for _, step := range slices.Concat(commonSteps, readSteps(path, &line, section.Data)) {
				s.addStep(t, step)
			}
			scripts = append(scripts, s)
		}
	}
	return scripts
}

func (s *script) addStep(t *testing.T, step step) {
	switch words := strings.Fields(step.text); step.verb {
	case "with":
		for _, word := range words {
			require.True(t, topologies[word] != nil || slices.Contains(scriptOptions, word), "%s: unknown word %q", step.location, word)
		}
		s.options = append(s.options, words...)
	case "flags":
		s.flags = words
	case "each":
		s.eachValues = words
	default:
		require.NotNil(t, verbs[step.verb], "%s: unknown verb %q", step.location, step.verb)
		s.steps = append(s.steps, step)
	}
}

var stepLine = regexp.MustCompile(`^(?:\[(!?(?:gtid|mariadb|mysql-[\d.]+))\] )?(\S+) *(.*)`)

// readSteps parses text, and increments *line for each line that it reads.
func readSteps(path string, line *int, text []byte) (steps []step) {
	for text := range strings.Lines(string(text)) {
		*line++
		if continuation, ok := strings.CutPrefix(text, "  "); ok {
			steps[len(steps)-1].text += "\n" + strings.TrimRight(continuation, "\n")
		} else if m := stepLine.FindStringSubmatch(text); m != nil && text[0] != '#' {
			steps = append(steps, step{fmt.Sprintf("%s:%d", path, *line), m[1], m[2], m[3]})
		}
	}
	return steps
}

var numberRange = regexp.MustCompile(`^(.*?)(\d+)\.\.(\d+)$`)

// splitWords splits text at spaces outside double quotes, and expands ranges: "k:1..3" is k:1, k:2 and k:3.
func (d *deployment) splitWords(text string) (words []string) {
	reader := csv.NewReader(strings.NewReader(text))
	reader.Comma, reader.FieldsPerRecord = ' ', -1
	lines, err := reader.ReadAll()
	d.requireNoError(err)
	for _, word := range slices.Concat(lines...) {
		m := numberRange.FindStringSubmatch(word)
		if m == nil {
			words = append(words, word)
			continue
		}
		for n, last := d.parseInt(m[2]), d.parseInt(m[3]); n <= last; n++ {
			words = append(words, m[1]+strconv.Itoa(n))
		}
	}
	return words
}

func (d *deployment) parseInt(text string) int {
	n, err := strconv.Atoi(text)
	d.requireNoError(err)
	return n
}
