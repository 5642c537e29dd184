package kafka

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/schema"
)

const (
	coverageSubject = "kafka.consume"
	// maxListedNames limits the tables or topics listed in one error.
	maxListedNames = 10
)

// invalidTopicCharacter matches what Debezium replaces with an underscore in a topic's name.
var invalidTopicCharacter = regexp.MustCompile(`[^a-zA-Z0-9._-]`)

// topicCoverage lists the watched tables that no consumed topic can carry, as inferred from the topic names.
type topicCoverage struct {
	uncoveredTables []schema.Name
	// prefix is Debezium's topic.prefix, if it can be inferred from a topic name.
	prefix string
	// hasApplicationTopic means that applications may publish the changes to uncoveredTables.
	hasApplicationTopic bool
}

// formatTopicSuffix returns what follows topic.prefix in the name of a table's Debezium topic.
func formatTopicSuffix(table schema.Name) string {
	return invalidTopicCharacter.ReplaceAllString("."+table.Schema+"."+table.Table, "_")
}

// readCoverage finds the entries of tables that have no topic. It finds none if some topic can carry any table, which
// is true for Canal, Maxwell, a Freshet publisher and a routing transform.
func readCoverage(ctx context.Context, db sqlx.QueryerContext, topics map[string]*topic, tables []schema.Name) (topicCoverage, error) {
	var (
		result     topicCoverage
		candidates []string // the topics without the setting `table`
		declared   = map[schema.Name]bool{}
	)
	for name, topic := range topics {
		switch {
		case topic.Format == "freshet":
			result.hasApplicationTopic = true
		case topic.Table != (schema.Name{}):
			declared[topic.Table] = true
		case topic.Format != "debezium":
			return topicCoverage{}, nil
		case !strings.HasPrefix(name, "__debezium-heartbeat."):
			candidates = append(candidates, name)
		}
	}
	slices.Sort(candidates)
	prefixes := map[string][]string{} // by suffix, for each way to split a topic name at a dot
	for _, name := range candidates {
		for i := 1; i < len(name); i++ {
			if name[i] == '.' {
				prefixes[name[i:]] = append(prefixes[name[i:]], name[:i])
			}
		}
	}
	result.uncoveredTables = slices.DeleteFunc(slices.Clone(tables), func(table schema.Name) bool {
		return declared[table] || prefixes[formatTopicSuffix(table)] != nil
	})
	if len(result.uncoveredTables) == 0 {
		return result, nil
	}

	existing, err := schema.ListTables(ctx, db, schema.Name{Schema: "%", Table: "%"})
	if err != nil {
		return topicCoverage{}, err
	}
	recognized := map[string]bool{} // the topics that are for one table, or carry no rows
	for _, table := range existing {
		suffix := formatTopicSuffix(table)
		for _, prefix := range prefixes[suffix] {
			recognized[prefix+suffix], recognized[prefix], recognized[prefix+".transaction"] = true, true, true
			result.prefix = max(result.prefix, prefix)
		}
	}
	if slices.ContainsFunc(candidates, func(name string) bool { return !recognized[name] }) {
		return topicCoverage{}, nil
	}
	return result, nil
}

// isIncomplete reports whether some table's changes cannot reach the worker.
func (c topicCoverage) isIncomplete() bool {
	return len(c.uncoveredTables) > 0 && !c.hasApplicationTopic
}

// describeMissingTopics names the tables in uncoveredTables, which must not be empty, and the topics to add.
func (c topicCoverage) describeMissingTopics() string {
	prefix, topics := c.prefix, []string(nil)
	if prefix == "" {
		prefix = "TOPIC_PREFIX"
	}
	for _, table := range c.uncoveredTables {
		topics = append(topics, prefix+formatTopicSuffix(table))
	}
	return fmt.Sprintf("no topic carries the changes to %s, which caches depend on directly or through a foreign key: "+
		"have the producer capture them, and add %s to topics", formatTables(c.uncoveredTables), formatNames(topics))
}

// getProblem returns why the heartbeat is stopped, or nil.
func (c topicCoverage) getProblem() error {
	if !c.isIncomplete() {
		return nil
	}
	return errors.New(c.describeMissingTopics())
}

func formatTables(tables []schema.Name) string {
	names := make([]string, len(tables))
	for i, table := range tables {
		names[i] = table.String()
	}
	return formatNames(names)
}

// formatNames sorts names, and returns the first few as a list.
func formatNames(names []string) string {
	slices.Sort(names)
	if len(names) > maxListedNames {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:maxListedNames], ", "), len(names)-maxListedNames)
	}
	return strings.Join(names, ", ")
}
