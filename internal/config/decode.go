package config

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// decoder fills the config structs from a node tree, according to their struct tags.
type decoder struct {
	problems *problemList
	role     Role
	lines    map[string]int  // line number of each setting in the file, by pathKey
	failed   map[string]bool // sections and caches that failed to decode, by pathKey
}

// isUnused reports whether path is in a section that d.role ignores.
func (d *decoder) isUnused(path []string) bool {
	return d.role == Client && len(path) > 0 && (path[0] == "http" || path[0] == "kafka")
}

// reportProblem records a problem with the setting at path. The validator then skips the enclosing
// section or cache, because it would only report follow-up errors.
func (d *decoder) reportProblem(path []string, format string, args ...any) {
	if d.isUnused(path) {
		return
	}
	owner := path[:min(1, len(path))]
	if len(path) > 1 && path[0] == "caches" {
		owner = path[:2]
	}
	d.failed[pathKey(owner)] = true
	d.problems.add(d.lines[pathKey(path)], "%s %s", formatPath(path), fmt.Sprintf(format, args...))
}

// recordChild records the line number of the setting key under path, and returns that setting's path.
func (d *decoder) recordChild(path []string, key string, line int) []string {
	path = append(slices.Clip(path), key)
	d.lines[pathKey(path)] = line
	return path
}

func (d *decoder) decode(n *node, v reflect.Value, path []string, tag reflect.StructTag) {
	switch {
	case n.kind == nullNode:
		d.reportProblem(path, "has no value; give it one, or remove the line")
	case v.Type() == reflect.TypeFor[[]*Cache]():
		v.Set(reflect.ValueOf(d.decodeCaches(n, path)))
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		d.decode(n, v.Elem(), path, tag)
	case v.Kind() == reflect.Struct:
		d.decodeStruct(n, v, path)
	case v.Kind() == reflect.Map:
		d.decodeMap(n, v, path, tag)
	case v.Kind() == reflect.Slice:
		d.decodeList(n, v, path, tag)
	case n.kind != scalarNode:
		d.reportProblem(path, "must be a single value; if it starts with { or [, put it in quotes")
	default:
		if text, ok := d.expandScalar(n, path); ok {
			if err := setScalar(v, text, tag); err != nil {
				d.reportProblem(path, "%v", err)
			}
		}
	}
}

// expandScalar returns the text of n with environment variables expanded, and false on an error.
func (d *decoder) expandScalar(n *node, path []string) (string, bool) {
	if d.isUnused(path) || n.kind != scalarNode {
		return n.text, true
	}
	text, err := expandVariables(n.text)
	if err != nil {
		d.reportProblem(path, "%v", err)
	} else if !n.quoted && strings.IndexAny(n.text, "“”‘’„") == 0 {
		d.reportProblem(path, `has curly quotes; use straight ones (")`)
		return "", false
	}
	return text, err == nil
}

func (d *decoder) requireMapping(n *node, path []string) bool {
	if n.kind != mappingNode {
		d.reportProblem(path, "must hold `name: value` lines, with a space after each colon")
	}
	return n.kind == mappingNode
}

func (d *decoder) decodeCaches(n *node, path []string) (caches []*Cache) {
	if len(n.entries) > maxCaches {
		d.reportProblem(path, "has %d entries, and the limit is %d; a table pattern can cover many tables", len(n.entries), maxCaches)
		return nil
	}
	if !d.requireMapping(n, path) {
		return nil
	}
	for _, e := range n.entries {
		c := &Cache{Name: e.key, sourceMap: sourceMap{d.problems.file, d.recordChild(path, e.key, e.line), d.lines}}
		d.decode(e.value, reflect.ValueOf(c).Elem(), c.basePath, "")
		caches = append(caches, c)
	}
	return caches
}

func (d *decoder) decodeStruct(n *node, v reflect.Value, path []string) {
	setDefaults(v)
	if !d.requireMapping(n, path) {
		return
	}
	fields := listSettingFields(v.Type())
	for _, e := range n.entries {
		childPath := d.recordChild(path, e.key, e.line)
		i := slices.IndexFunc(fields, func(f reflect.StructField) bool { return f.Tag.Get("yaml") == e.key })
		switch {
		case i < 0 && path == nil && strings.HasPrefix(e.key, "x-"): // top-level x- keys hold YAML anchors
		case i < 0:
			d.reportProblem(childPath, "is not a setting; %s", suggestSetting(e.key, fields))
		case !d.decodeShorthand(e.value, v, fields[i], childPath):
			d.decode(e.value, v.FieldByIndex(fields[i].Index), childPath, fields[i].Tag)
		}
	}
}

// decodeShorthand decodes a setting's alternative syntax, such as `ttl: never` or `tls: true`. It
// returns false if n must be decoded normally.
func (d *decoder) decodeShorthand(n *node, parent reflect.Value, field reflect.StructField, path []string) bool {
	cache, _ := parent.Addr().Interface().(*Cache)
	if cache != nil && field.Name == "Fallback" && n.kind != scalarNode {
		cache.Fallback = d.encodeJSON(n, path)
		return true
	}
	text, err := expandVariables(n.text)
	if n.kind != scalarNode || err != nil {
		return false
	}
	word := strings.ToLower(strings.TrimSpace(text))
	enabled, isBoolean := booleanValues[word]
	switch {
	case field.Name == "TLS" && isBoolean:
		if enabled {
			parent.FieldByIndex(field.Index).Set(reflect.ValueOf(&TLS{}))
		}
	case cache == nil:
		return false
	case field.Name == "Columns" && word == "all":
		cache.AllColumns = true
	case field.Name == "TTL" && word == "never":
		cache.TTL = 0
	case field.Name == "TTL" && (word == "0" || word == "0s" || word == "-1"):
		d.reportProblem(path, "must be a duration such as 1h, or `never`")
	case field.Name == "Warm" && word == "all":
		cache.Warm = &Warm{}
	case field.Name == "Warm":
		d.reportProblem(path, "must be `all`, or hold where, order_by, limit, params, query or rate")
	default:
		return false
	}
	return true
}

// encodeJSON converts n to JSON text, and keeps the order of mapping keys.
func (d *decoder) encodeJSON(n *node, path []string) string {
	quote := func(text string) string {
		quoted, _ := json.Marshal(text) // cannot fail for a string
		return string(quoted)
	}
	var parts []string
	for _, e := range n.entries {
		part := d.encodeJSON(e.value, path)
		if n.kind == mappingNode {
			part = quote(e.key) + ":" + part
		}
		parts = append(parts, part)
	}
	switch n.kind {
	case mappingNode:
		return "{" + strings.Join(parts, ",") + "}"
	case listNode:
		return "[" + strings.Join(parts, ",") + "]"
	case scalarNode:
		text, _ := d.expandScalar(n, path)
		if n.quoted || !json.Valid([]byte(text)) {
			return quote(text)
		}
		return text
	default:
		return "null"
	}
}

func (d *decoder) decodeMap(n *node, v reflect.Value, path []string, tag reflect.StructTag) {
	if !d.requireMapping(n, path) || len(n.entries) == 0 {
		return
	}
	v.Set(reflect.MakeMap(v.Type()))
	for _, e := range n.entries {
		value := reflect.New(v.Type().Elem()).Elem()
		d.decode(e.value, value, d.recordChild(path, e.key, e.line), tag)
		v.SetMapIndex(reflect.ValueOf(e.key), value)
	}
}

func (d *decoder) decodeList(n *node, v reflect.Value, path []string, tag reflect.StructTag) {
	switch {
	case n.kind == scalarNode && v.Type().Elem().Kind() == reflect.String:
		d.decodeCommaList(n, v, path, tag)
	case n.kind != listNode:
		d.reportProblem(path, "must be a list: start each item with `- `")
	default:
		for i, e := range n.entries {
			item := reflect.New(v.Type().Elem()).Elem()
			d.decode(e.value, item, d.recordChild(path, strconv.Itoa(i), e.line), tag)
			v.Set(reflect.Append(v, item))
		}
	}
}

// decodeCommaList decodes a scalar such as "a, b" as a list, so that one environment variable can
// supply a whole list.
func (d *decoder) decodeCommaList(n *node, v reflect.Value, path []string, tag reflect.StructTag) {
	text, ok := d.expandScalar(n, path)
	if !ok {
		return
	}
	items := []string{text}
	if tag.Get("text") != "whole" {
		items = strings.Split(text, ",")
	}
	for _, text := range items {
		item := reflect.New(v.Type().Elem()).Elem()
		if err := setScalar(item, text, tag); err != nil {
			d.reportProblem(path, "has an item that %v", err)
			return
		}
		v.Set(reflect.Append(v, item))
	}
}

// listSettingFields returns the fields of the struct type t that have a `yaml` tag.
func listSettingFields(t reflect.Type) (fields []reflect.StructField) {
	for field := range t.Fields() {
		if field.Tag.Get("yaml") != "" {
			fields = append(fields, field)
		}
	}
	return fields
}

func setDefaults(v reflect.Value) {
	for _, field := range listSettingFields(v.Type()) {
		if field.Type.Kind() == reflect.Struct {
			setDefaults(v.FieldByIndex(field.Index))
		} else if text, ok := field.Tag.Lookup("default"); ok {
			_ = setScalar(v.FieldByIndex(field.Index), text, field.Tag) // the tests verify that every default parses
		}
	}
}
