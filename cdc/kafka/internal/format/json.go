package format

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/go-faster/jx"
)

// rawJSON is a valid JSON value inside a message. It is nil if the value is absent.
type rawJSON []byte

func (r rawJSON) startsWith(c byte) bool { return len(r) > 0 && r[0] == c }
func (r rawJSON) isNull() bool           { return r.startsWith('n') }
func (r rawJSON) isString() bool         { return r.startsWith('"') }
func (r rawJSON) isObject() bool         { return r.startsWith('{') }
func (r rawJSON) isArray() bool          { return r.startsWith('[') }
func (r rawJSON) isNumber() bool {
	return r.startsWith('-') || len(r) > 0 && '0' <= r[0] && r[0] <= '9'
}

// getText returns a string's content, or nil for any other value.
func (r rawJSON) getText() []byte {
	if !r.isString() {
		return nil
	}
	if bytes.IndexByte(r, '\\') < 0 {
		return r[1 : len(r)-1]
	}
	text, _ := jx.DecodeBytes(r).StrBytes()
	return text
}

// getScalar returns a string's content or a number's digits.
func (r rawJSON) getScalar() (string, bool) {
	if r.isNumber() {
		return string(r), true
	}
	return string(r.getText()), r.isString()
}

// splitArray returns an array's values, or nil for any other value.
func (r rawJSON) splitArray() (values []rawJSON) {
	if r.isArray() {
		_ = jx.DecodeBytes(r).Arr(func(json *jx.Decoder) error {
			json.Next() // past white space
			value, err := json.Raw()
			values = append(values, rawJSON(value))
			return err
		})
	}
	return values
}

type jsonField struct {
	name  []byte
	value rawJSON
}

// jsonObject is a JSON object whose field values are not decoded. Its memory is reused between messages.
type jsonObject []jsonField

func (o jsonObject) get(name string) rawJSON {
	for i := range o {
		if string(o[i].name) == name {
			return o[i].value
		}
	}
	return nil
}

func (o *jsonObject) add(json *jx.Decoder, name []byte) error {
	value, err := json.Raw()
	*o = append(*o, jsonField{name, rawJSON(value)})
	return err
}

// split fills o from a value in the message. Any value but an object leaves it empty.
func (o *jsonObject) split(value rawJSON) {
	*o = (*o)[:0]
	if value.isObject() {
		_ = jx.DecodeBytes(value).ObjBytes(o.add)
	}
}

// envelopeFields names the fields of a message that are split during scanMessage, so that no byte is scanned twice.
type envelopeFields struct{ before, after, source string }

// alreadySplit is the placeholder in Decoder.top for the value of a field in envelopeFields.
var alreadySplit = rawJSON("{}")

// scanMessage checks that message is one JSON object, and fills top, before, after and source.
func (d *Decoder) scanMessage(message []byte, names envelopeFields) error {
	if len(message) == 0 {
		return errors.New("the message is empty")
	}
	d.top, d.before, d.after, d.source = d.top[:0], d.before[:0], d.after[:0], d.source[:0]
	d.json.ResetBytes(message)
	err := d.json.ObjBytes(func(json *jx.Decoder, name []byte) error {
		var member *jsonObject
		switch string(name) {
		case "":
		case names.before:
			member = &d.before
		case names.after:
			member = &d.after
		case names.source:
			member = &d.source
		}
		if member == nil || json.Next() != jx.Object {
			return d.top.add(json, name)
		}
		d.top = append(d.top, jsonField{name, alreadySplit})
		return json.ObjBytes(member.add)
	})
	if err != nil {
		return fmt.Errorf("the message is not a JSON object: %.200s", err.Error())
	}
	if err := d.json.Skip(); err != io.EOF { //nolint:errorlint // a wrapped EOF is a truncated second value
		return errors.New("the message has data after its JSON object")
	}
	return nil
}
