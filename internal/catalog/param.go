package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/freshet-cache/freshet/internal/schema"
)

// maxParamBytes exceeds the hex length of the longest value that InnoDB can index.
const maxParamBytes = 8192

// The types of placeholders that are not bound to a known column.
var (
	AnyInteger = &schema.Column{Kind: schema.Integer, DataType: "bigint", Size: 8}
	anyText    = &schema.Column{Kind: schema.Text, DataType: "varchar"}
	// unknownText is assumed for a column whose table cannot be read.
	unknownText = &schema.Column{Kind: schema.Text, DataType: "varchar", Charset: "utf8mb4", Collation: "utf8mb4_general_ci"}
)

// param holds the type and constraints of one placeholder.
type param struct {
	name string
	// columns holds the distinct types in which changes supply the value: first those of the bound columns,
	// then those of lookupColumns, which lookups return.
	columns, lookupColumns []*schema.Column

	types            []*schema.Column // a value must be valid for one of these
	argType          *schema.Column   // the type as which the value is passed to MySQL
	isInteger        bool             // the config declares an integer
	min, max         *int64
	foldsCase        bool // ASCII is lower-cased, since no comparison is case-sensitive
	isLowered        bool // the key holds it in lower case only
	isBoolean        bool // the key holds it as true or false only
	hasUnknownColumn bool // it is bound to a column of unknown type
	alwaysMatches    bool // it is an integer, so its pattern matches every value

	isBinaryText bool // its value is the bytes of its binary columns, not their hex
}

// addColumn appends c, unless it is nil or columns has one of the same type and collation.
func addColumn(columns []*schema.Column, c *schema.Column) []*schema.Column {
	if c == nil || slices.ContainsFunc(columns, func(o *schema.Column) bool { return o.Type == c.Type && o.Collation == c.Collation }) {
		return columns
	}
	return append(columns, c)
}

// allIgnoreCase reports whether columns is not empty, and all of them are case-insensitive.
func allIgnoreCase(columns []*schema.Column) bool {
	return len(columns) > 0 && !slices.ContainsFunc(columns, func(c *schema.Column) bool { return !c.IgnoresCase() })
}

const defaultMaxPageSize = 10_000

// bindPlaceholders chooses each placeholder's type, and restricts the template to the types' patterns.
func (b *binder) bindPlaceholders() {
	patterns := make(map[string]string)
	for i, name := range b.Template.Placeholders() {
		p, declared := &b.params[i], b.Params[name]
		p.name, p.min, p.max, p.isInteger = name, declared.Min, declared.Max, declared.Type == "int"
		if b.Paginate != nil && (name == b.Paginate.Page || name == b.Paginate.Size) {
			p.isInteger = true
			p.min = new(max(1, *cmp.Or(p.min, new(int64(1)))))
			if name == b.Paginate.Size {
				p.max = cmp.Or(p.max, new(int64(defaultMaxPageSize)))
			}
			p.max = new(min(math.MaxInt32, *cmp.Or(p.max, new(int64(math.MaxInt32)))))
		}
		if b.Template.IsLossy(i) {
			p.isBoolean = b.buildProbeKey(i, "1", i, "") == b.buildProbeKey(i, "2", i, "")
			p.isLowered = !p.isBoolean
		}
		if declared.Type != "" {
			b.declareBinaryText(i)
		}
		if err := p.chooseTypes(); err != nil {
			b.addProblem(buildPath("key"), "{%s} %v", name, err)
		}
		p.hasUnknownColumn = len(p.columns) == 0 && slices.ContainsFunc(b.Deps, func(d Dependency) bool { return d.Bind[i].Column != "" })
		p.foldsCase = b.isStored() && allIgnoreCase(p.columns) && (p.isLowered || b.queryIgnoresCase(name))
		p.alwaysMatches = declared.Pattern == "" && (p.isInteger || p.types[0].Kind == schema.Integer)
		patterns[name] = cmp.Or(declared.Pattern, p.buildPattern())
	}
	typed, err := b.Template.WithValuePatterns(patterns)
	if err != nil {
		b.addProblem(buildPath("params"), "%v", err)
		return
	}
	b.Template, b.types = typed, keyTypes{current: patterns, exact: typed}
}

func (p *param) chooseTypes() error {
	boundCount := len(p.columns)
	hasLabels := slices.ContainsFunc(p.columns, func(c *schema.Column) bool { return c.Labels != nil })
	if !hasLabels { // otherwise a lookup's text is assumed to be one of the labels
		p.columns = append(p.columns, p.lookupColumns...)
	}
	isText := func(c *schema.Column) bool { return c.Kind == schema.Text }
	p.types = slices.DeleteFunc(slices.Clone(p.columns[:cmp.Or(boundCount, len(p.columns))]), isText)
	switch {
	case len(p.types) > 0:
		p.argType = p.types[0]
	case p.isInteger:
		p.types, p.argType = []*schema.Column{AnyInteger}, AnyInteger
	default:
		p.types, p.argType = []*schema.Column{anyText}, anyText
	}
	// Passed as a number, 7 would also match the text 007, whose changes evict another key.
	if slices.ContainsFunc(p.columns, isText) && p.argType.Kind == schema.Integer {
		p.argType = anyText
	}
	for _, c := range p.columns {
		if first := p.types[0]; !isText(c) && !isText(first) && !haveSameKeyFormat(first, c) {
			return fmt.Errorf("is bound to both %s and %s, which format a value differently; give the columns one type", first.Type, c.Type)
		}
	}
	return nil
}

// haveSameKeyFormat reports whether equal values of two columns have equal key text.
func haveSameKeyFormat(a, b *schema.Column) bool {
	getFormat := func(c *schema.Column) (schema.Kind, int) {
		switch c.Kind {
		case schema.Integer, schema.Bit, schema.Year:
			return schema.Decimal, 0
		case schema.Decimal, schema.Time, schema.DateTime:
			return c.Kind, c.Scale
		case schema.Timestamp:
			return schema.DateTime, c.Scale
		case schema.Enum, schema.Set, schema.UUID, schema.Address:
			return schema.Text, 0
		}
		return c.Kind, 0
	}
	kindA, scaleA := getFormat(a)
	kindB, scaleB := getFormat(b)
	return kindA == kindB && scaleA == scaleB
}

// buildPattern returns a regular expression for the placeholder's key text, or "" if its type is unknown.
func (p *param) buildPattern() string {
	if len(p.columns) == 0 && !p.isInteger {
		return ""
	}
	var choices []string
	for _, c := range p.types {
		if !slices.Contains(choices, c.BuildPattern()) {
			choices = append(choices, c.BuildPattern())
		}
	}
	return strings.Join(choices, "|")
}

// normalize validates a caller's input, and converts it to key text.
func (p *param) normalize(input string) (text string, err error) {
	if len(input) > maxParamBytes {
		return "", fmt.Errorf("is longer than %d bytes", maxParamBytes)
	}
	if p.isBoolean {
		isTrue, err := strconv.ParseBool(input)
		if err != nil {
			return "", errors.New("must be true or false")
		}
		input = "0"
		if isTrue {
			input = "1"
		}
	}
	for _, c := range p.types {
		if text, err = c.Normalize(input); err == nil {
			break
		}
	}
	if err != nil {
		return "", err
	}
	if p.foldsCase && schema.IsASCII(text) {
		text = strings.ToLower(text)
	}
	if p.min == nil && p.max == nil {
		return text, nil
	}
	// ParseInt returns the maximum int64 for an unsigned value that is out of its range.
	switch n, err := strconv.ParseInt(text, 10, 64); {
	case errors.Is(err, strconv.ErrSyntax):
		return "", errors.New("must be an integer")
	case p.min != nil && n < *p.min:
		return "", fmt.Errorf("must be at least %d", *p.min)
	case p.max != nil && n > *p.max:
		return "", fmt.Errorf("must be at most %d", *p.max)
	}
	return text, nil
}

// isCanonical reports whether a change to any row that matches text would evict the key with that text.
func (p *param) isCanonical(text string) bool {
	if p.hasUnknownColumn && !p.isInteger {
		if n, err := strconv.ParseInt(text, 10, 64); err == nil && strconv.FormatInt(n, 10) != text || !unknownText.IsCanonical(text) {
			return false
		}
	}
	for _, c := range p.columns {
		if !c.IsCanonical(text) {
			return false
		}
	}
	return !p.isLowered || p.types[0] != anyText || text == strings.ToLower(text)
}

// ParamType returns the column type as which a placeholder's value is passed to MySQL.
func (c *Cache) ParamType(placeholder int) *schema.Column { return c.params[placeholder].argType }

// IsDateParam reports whether the placeholder at index is bound to a DATE column.
func (c *Cache) IsDateParam(index int) bool {
	return index < len(c.params) && c.params[index].argType != nil && c.params[index].argType.Kind == schema.Date
}
