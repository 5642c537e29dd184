package writeschema

import (
	"bytes"
	"database/sql/driver"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/freshet-cache/freshet/internal/encode"
	"github.com/freshet-cache/freshet/internal/mutation"
	"github.com/freshet-cache/freshet/internal/schema"
)

// ValueError says what is wrong with a column, or its value, in a write.
type ValueError struct {
	Column, Problem string
}

func (e *ValueError) Error() string { return fmt.Sprintf("column %q %s", e.Column, e.Problem) }

// BuildSetOp returns the op that sets the named column to value, formatted as MySQL would return it, or a
// *ValueError.
func (w *Table) BuildSetOp(name string, value any) (mutation.Op, error) {
	i := slices.IndexFunc(w.settable, func(c *schema.Column) bool { return strings.EqualFold(c.Name, name) })
	if i < 0 {
		return mutation.Op{}, &ValueError{name, "is not listed under write_back.set"}
	}
	column := w.settable[i]
	text, null, err := formatInput(column, value)
	switch {
	case err == nil && null && column.Nullable:
		return mutation.Op{Kind: mutation.SetNull, Column: column.Name}, nil
	case err == nil && null:
		err = errors.New("cannot be NULL")
	case err == nil:
		text, err = formatField(column, text)
	}
	if err != nil {
		return mutation.Op{}, &ValueError{name, err.Error()}
	}
	return mutation.Op{Kind: mutation.Set, Column: column.Name, Value: text}, nil
}

// BuildIncrementOp returns the op that adds delta to the named column, or a *ValueError.
func (w *Table) BuildIncrementOp(name string, delta any) (mutation.Op, error) {
	c := w.FindCounter(name)
	if c == nil {
		return mutation.Op{}, &ValueError{name, "is not listed under write_back.increment"}
	}
	text, _, err := formatInput(c.Column, delta)
	if _, isInt := delta.(int64); err == nil && (!isInt || c.Scale > 0) {
		// Whether the sum fits is decided later, against the row.
		amount := schema.Column{Kind: schema.Decimal, Size: len(c.Max) + 1, Scale: c.Scale}
		text, err = amount.Normalize(text)
	}
	if err != nil {
		return mutation.Op{}, &ValueError{name, "must be incremented by a number that fits " + c.Type}
	}
	return mutation.Op{Kind: mutation.Increment, Column: c.Name, Value: text}, nil
}

// formatInput converts a Go value to text for column c. A number may be given as a string, since JSON's and
// Go's numbers may lack precision. Text may not be given as a number.
func formatInput(c *schema.Column, value any) (text string, null bool, err error) {
	numeric := slices.Contains([]schema.Kind{schema.Integer, schema.Decimal, schema.Float, schema.Bit, schema.Year}, c.Kind)
	if n, ok := value.(int64); ok && numeric {
		return strconv.FormatInt(n, 10), false, nil
	}
	if _, valuer := value.(driver.Valuer); c.Kind == schema.JSON && value != nil && !valuer {
		var document bytes.Buffer
		encoder := json.NewEncoder(&document)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(value); err != nil {
			return "", false, fmt.Errorf("must be JSON: %w", err)
		}
		return document.String(), false, nil
	}
	_, isNumber := value.(json.Number)
	switch v := reflect.ValueOf(value); {
	case v.CanUint():
		value, isNumber = strconv.FormatUint(v.Uint(), 10), true
	case v.Kind() == reflect.Float32:
		value, isNumber = strconv.FormatFloat(v.Float(), 'f', -1, 32), true
	}
	value, err = driver.DefaultParameterConverter.ConvertValue(value)
	switch v := value.(type) {
	case nil:
		if err == nil {
			return "", true, nil
		}
	case string:
		text = v
	case []byte:
		text = string(v)
		if c.Kind == schema.Binary {
			text = base64.StdEncoding.EncodeToString(v)
		}
	case int64:
		text, isNumber = strconv.FormatInt(v, 10), true
	case float64:
		text, isNumber = strconv.FormatFloat(v, 'f', -1, 64), true
	case bool:
		text, isNumber = "0", true
		if v {
			text = "1"
		}
	case time.Time:
		text = formatTime(c, v)
	}
	if err != nil || isNumber && !numeric {
		return "", false, fmt.Errorf("is %s, and cannot take a value of this type", c.Type)
	}
	return text, false, nil
}

// formatTime truncates t to the column's precision. It converts t to UTC unless the column is a DATE.
func formatTime(c *schema.Column, t time.Time) string {
	if c.Kind == schema.Date {
		return t.Format(time.DateOnly)
	}
	return strings.TrimSuffix(t.UTC().Format(time.DateTime + ".000000")[:len(time.DateTime)+1+min(c.Scale, 6)], ".")
}

// formatField returns what a cached hash would hold after MySQL had stored text in column c.
func formatField(c *schema.Column, text string) (string, error) {
	var stored any
	switch c.Kind {
	case schema.JSON:
		stored = []byte(text)
		if !json.Valid([]byte(text)) || !utf8.ValidString(text) {
			return "", errors.New("must be JSON")
		}
	case schema.Binary:
		raw, err := base64.StdEncoding.DecodeString(text)
		if err != nil || len(raw) > c.Size {
			return "", fmt.Errorf("must be at most %d bytes, as []byte or in base64", c.Size)
		}
		if c.DataType == "binary" {
			raw = append(raw, make([]byte, c.Size-len(raw))...)
		}
		stored = raw
	case schema.Float:
		return formatFloat(c, text)
	default:
		return formatScalar(c, text)
	}
	return encodeField(*c, stored)
}

func formatFloat(c *schema.Column, text string) (string, error) {
	bits := 64
	if c.DataType == "float" {
		bits = 32
	}
	f, err := strconv.ParseFloat(text, bits)
	if err != nil || f-f != 0 || c.Unsigned && f < 0 { // f-f is NaN unless f is finite
		return "", fmt.Errorf("must be a number that fits %s", c.Type)
	}
	if strings.Contains(c.Type, ",") {
		f, _ = strconv.ParseFloat(strconv.FormatFloat(f, 'f', c.Scale, bits), 64)
	} else if bits == 32 {
		f, _ = strconv.ParseFloat(strconv.FormatFloat(f, 'g', 6, bits), 64) // as MySQL prints it
	}
	return encodeField(*c, f)
}

func encodeField(c schema.Column, stored any) (string, error) {
	row := encode.NewRow([]schema.Column{c})
	err := row[0].Scan(stored)
	return row.Fields()[1], err
}

func formatScalar(c *schema.Column, input string) (string, error) {
	text, err := c.Normalize(input)
	switch {
	case err != nil:
		return "", err
	case c.IsDate():
		if _, err := time.Parse(time.DateOnly, text[:len(time.DateOnly)]); err != nil {
			return "", errors.New("must be a valid calendar date")
		}
		// The upper limit is MariaDB's from 11.5 on. For other servers, see CheckOnServer.
		if c.Kind == schema.Timestamp && (text < "1970-01-01 00:00:01" || text >= "2106-02-07 06:28:16") {
			return "", errors.New("must be within the range of TIMESTAMP")
		}
	case c.Kind == schema.Year:
		return string(schema.TrimZerofill([]byte(text))), nil
	case c.Kind == schema.Enum && text == "" && c.Labels != nil && !slices.Contains(c.Labels, ""):
		return "", fmt.Errorf("must be among %q", c.Labels)
	case c.Kind == schema.Text:
		text = c.FormatKeyText([]byte(text))
		if utf8.RuneCountInString(text) > c.Size {
			return "", fmt.Errorf("must be at most %d characters long", c.Size)
		}
		return text, checkRepertoire(c, text)
	}
	return text, nil
}
