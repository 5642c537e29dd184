package config

import (
	"encoding/json"
	"flag"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/internal/keys"
	"github.com/freshet-cache/freshet/internal/testing/testenv"
)

const manual, schemaFile = "../../docs/configuration.md", "../../docs/freshet.schema.json"

var update = flag.Bool("update", false, "rewrite "+schemaFile)

func TestManualKeys(t *testing.T) {
	for _, row := range testenv.FindInFile(t, manual, "(?m)^\\| `(\\w+:.*)` \\| `(.*)` \\| `(.*)` \\|$") {
		template, err := keys.Parse(strings.ReplaceAll(row[1], `\|`, "|"))
		require.NoError(t, err)
		assert.Equal(t, row[3], template.Key([]string{row[2]}))
	}
}

// The JSON Schema is made from the structs and the manual's tables, which shows
// on the way that the manual has each setting once, with its default and limits.
func TestSchemaAndManualFollowTheStructs(t *testing.T) {
	b := &schemaBuilder{t: t, rows: map[string]*manualRow{}}
	for _, row := range testenv.FindInFile(t, manual, "(?m)^\\| `([^`]+)` \\|([^|]*)\\|([^|]*)\\| ([^|]+) \\|$") {
		require.NotContains(t, b.rows, row[1], "documented twice")
		b.rows[row[1]] = &manualRow{standard: strings.TrimSpace(row[2]), limits: row[3], meaning: row[4]}
	}
	root := b.object(reflect.TypeFor[Config](), "")
	root["$schema"], root["title"] = "http://json-schema.org/draft-07/schema#", "Freshet configuration"
	root["patternProperties"], root["required"] = object{"^x-": object{}}, []string{"caches"}
	root["definitions"] = object{
		"tls":      b.object(reflect.TypeFor[TLS](), "tls."),
		"variable": object{"type": "string", "pattern": `\$\{\w+\}`},
	}
	for name, row := range b.rows {
		assert.True(t, row.used, "%s is documented, but is no setting", name)
	}

	want, err := json.MarshalIndent(root, "", "  ")
	require.NoError(t, err)
	if *update {
		require.NoError(t, os.WriteFile(schemaFile, append(want, '\n'), 0o600))
	}
	got, err := os.ReadFile(schemaFile)
	require.NoError(t, err)
	assert.JSONEq(t, string(want), string(got), "run: go test ./internal/config -update")
}

type object = map[string]any

type manualRow struct {
	standard, limits, meaning string
	used                      bool
}

type schemaBuilder struct {
	t    *testing.T
	rows map[string]*manualRow // by the name that the manual uses
}

func anyOf(choices ...object) object { return object{"anyOf": choices} }

// orVariable lets ${VAR} stand where the schema wants more than any text.
func orVariable(choices ...object) object {
	return anyOf(append(choices, object{"$ref": "#/definitions/variable"})...)
}

func (b *schemaBuilder) object(t reflect.Type, prefix string) object {
	properties := object{}
	result := object{"type": "object", "additionalProperties": false, "properties": properties}
	var required []string
	for _, field := range listSettingFields(t) {
		key := field.Tag.Get("yaml")
		properties[key] = b.setting(field, prefix+key)
		if row := b.rows[prefix+key]; row != nil && row.standard == "required" {
			required = append(required, key)
			result["required"] = required
		}
	}
	return result
}

func (b *schemaBuilder) setting(field reflect.StructField, name string) object {
	t := field.Type
	switch {
	case name == "caches":
		return object{"type": "object", "minProperties": 1, "additionalProperties": b.object(reflect.TypeFor[Cache](), "")}
	case name == "warm":
		return orVariable(object{"const": "all"}, b.object(t.Elem(), "warm."))
	case field.Name == "TLS":
		return orVariable(object{"type": "boolean"}, object{"$ref": "#/definitions/tls"})
	case t.Kind() == reflect.Struct:
		return b.object(t, name+".")
	case t.Kind() == reflect.Pointer && t.Elem().Kind() == reflect.Struct:
		return b.object(t.Elem(), name+".")
	case t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Struct:
		return object{"type": "array", "items": b.object(t.Elem(), name+"[].")}
	case t.Kind() == reflect.Map && t.Elem().Kind() == reflect.Struct:
		return object{"type": "object", "additionalProperties": b.object(t.Elem(), name+".*.")}
	}

	row := b.rows[name]
	require.NotNil(b.t, row, "%s is missing from docs/configuration.md", name)
	row.used = true
	for _, limit := range strings.Fields(field.Tag.Get("min") + " " + field.Tag.Get("max") + " " + field.Tag.Get("oneof")) {
		assert.Contains(b.t, row.limits, "`"+limit+"`", name)
	}
	result := valueSchema(t, field.Tag)
	switch name {
	case "ttl":
		result = anyOf(object{"const": "never"}, result)
	case "fallback":
		result = object{}
	}
	result["description"] = row.meaning + "."
	if text, ok := field.Tag.Lookup("default"); ok {
		assert.Equal(b.t, "`"+text+"`", row.standard, name)
		assert.NoError(b.t, setScalar(reflect.New(t).Elem(), text, field.Tag), name)
		if result["default"] = text; json.Valid([]byte(text)) {
			result["default"] = json.RawMessage(text)
		}
	}
	return result
}

func valueSchema(t reflect.Type, tag reflect.StructTag) object {
	switch {
	case t == reflect.TypeFor[time.Duration]():
		return orVariable(object{"type": "string", "pattern": `^([0-9.]+ ?(us|ms|s|m|h|d) ?)+$`}, object{"const": 0})
	case tag.Get("unit") == "bytes":
		return orVariable(object{"type": []string{"string", "integer"}, "pattern": `^[0-9.]+ ?([KMG]i?)?B?$`})
	case tag.Get("oneof") != "":
		return orVariable(object{"enum": strings.Fields(tag.Get("oneof"))})
	}
	switch t.Kind() {
	case reflect.String:
		return object{"type": []string{"string", "number"}}
	case reflect.Bool:
		return orVariable(object{"type": "boolean"})
	case reflect.Map:
		return object{"type": "object", "additionalProperties": valueSchema(t.Elem(), tag)}
	case reflect.Slice:
		if t.Elem().Kind() == reflect.String {
			return object{"type": []string{"array", "string"}, "items": object{"type": "string"}}
		}
		return object{"type": "array", "items": valueSchema(t.Elem(), tag)}
	default:
		number := object{"type": "integer"}
		if t.Kind() == reflect.Float64 {
			number["type"] = "number"
		}
		for keyword, bound := range map[string]string{"minimum": tag.Get("min"), "maximum": tag.Get("max")} {
			if bound != "" {
				number[keyword] = json.Number(bound)
			}
		}
		return orVariable(number)
	}
}
