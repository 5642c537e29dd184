package format

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/schema"
)

var applicationOps = map[string]cdc.Op{"insert": cdc.Insert, "update": cdc.Update, "delete": cdc.Delete}

// decodeApplication reads the freshet format, in which applications name a row or a key.
func (d *Decoder) decodeApplication(_, value []byte) error {
	if err := d.scanMessage(value, envelopeFields{before: "before", after: "after"}); err != nil {
		return err
	}
	if version := d.top.get("version"); version != nil && string(version) != "1" {
		return errors.New(`"version" must be 1`)
	}
	if cache := d.top.get("cache"); cache != nil {
		return d.decodeEviction(string(cache.getText()), d.top.get("params"))
	}

	op, ok := applicationOps[string(d.top.get("op").getText())]
	if !ok {
		return errors.New(`the message needs "cache", or an "op" of insert, update or delete`)
	}
	t, err := d.lookupTable(d.top.get("schema").getText(), d.top.get("table").getText())
	if t == nil {
		return err
	}
	d.rows.loadRows(t, d.before, d.after)
	// An application need send only key columns, so any other may have changed.
	firstIndex := len(d.result.Changes)
	d.emitChanges(t, op, nil, applicationDialect{})
	if column := d.rows.invalidColumn; column != nil {
		d.result.Changes = d.result.Changes[:firstIndex]
		return fmt.Errorf("the value for %s.%s does not fit that %s column", t.name, column.Name, column.DataType)
	}
	for i := range d.result.Changes[firstIndex:] {
		d.result.Changes[firstIndex+i].Untrusted = true
	}
	return nil
}

func (d *Decoder) decodeEviction(cache string, rawParams rawJSON) error {
	if rawParams != nil && !rawParams.isNull() && !rawParams.isObject() {
		return errors.New(`"params" is not an object`)
	}
	d.after.split(rawParams)
	params := make(map[string]string, len(d.after))
	for _, f := range d.after {
		text, ok := f.value.getScalar()
		params[string(f.name)] = cmp.Or(text, booleanTexts[string(f.value)])
		if !ok && params[string(f.name)] == "" {
			return fmt.Errorf("parameter %.40q is not a string, a number or a boolean", f.name)
		}
	}
	if err := d.options.CheckEvict(cache, params); err != nil {
		return err
	}
	d.result.Changes = append(d.result.Changes, cdc.Change{Op: cdc.Evict, Invalidation: &cdc.Invalidation{
		Cache: cache, Params: params, Reason: cdc.Requested, Detail: "requested on topic " + d.options.Topic,
	}})
	return nil
}

var booleanTexts = map[string]string{"false": "0", "true": "1"}

// applicationDialect decodes untrusted values. With the template user:{name}, the text 7:reviews would produce a key
// that Freshet does not own. Text with a colon is therefore unknown, and causes a sweep, which deletes only keys that
// match the template.
type applicationDialect struct{ keyTextDialect }

func (a applicationDialect) addCandidates(candidates *candidateValues, value rawJSON) {
	if candidates.column.Kind == schema.Text && bytes.ContainsRune(value.getText(), ':') {
		candidates.values = append(candidates.values, cdc.Value{State: cdc.Unknown})
		return
	}
	a.keyTextDialect.addCandidates(candidates, value)
}

// keyTextDialect decodes values that are formatted as key text. Integers may be JSON numbers or strings.
type keyTextDialect struct{}

func (keyTextDialect) mayHideChange(*schema.Column, rawJSON) bool { return false }

func (keyTextDialect) addCandidates(candidates *candidateValues, value rawJSON) {
	switch {
	case value.isNull():
		candidates.addNull()
	case value.startsWith('t') || value.startsWith('f'):
		candidates.add(booleanTexts[string(value)])
	default:
		candidates.addScalar(value)
	}
}
