package catalog

import (
	"slices"

	"github.com/freshet-cache/freshet/internal/schema"
)

// VariantColumns returns the columns under whose collations an application's key can hold a collation
// variant of a placeholder: text that matches a row, although a change to the row does not evict its key. A
// cache with `store` has none, since Freshet stores no such key.
func (c *Cache) VariantColumns(placeholder int) (columns []*schema.Column) {
	if c.isStored() || !c.Template.IsReadable(placeholder) {
		return nil
	}
	for _, column := range c.params[placeholder].columns {
		for b := range 256 {
			if c.Template.AllowsByte(placeholder, byte(b)) && column.IsVariant(string([]byte{byte(b)})) {
				columns = append(columns, column)
				break
			}
		}
	}
	return columns
}

// CheckKeyFormat returns an error if an application's key matches the template, but formats a non-text value
// differently than a change does, as user:007 does the integer 7.
func (c *Cache) CheckKeyFormat(key string) error {
	values, ok := c.Template.ParseKey(key)
	if !ok || c.isStored() {
		return nil
	}
	for i := range c.params {
		p := &c.params[i]
		if len(p.columns) == 0 || p.columns[0].Collation != "" {
			continue
		}
		if text, err := p.normalize(values[i]); err == nil && text != values[i] {
			values[i] = text
			return c.Locate("key").Errorf("cache %s: the key %.100q spells {%s} otherwise than a change does, which evicts %.100q; "+
				"have the application put the parsed value in its keys", c.Name, key, p.name, c.Template.Key(values))
		}
	}
	return nil
}

// CheckHashedVariants returns a warning for each case-insensitive placeholder that the key holds only as a
// hash, which hides its collation variants.
func (c *Cache) CheckHashedVariants() (warnings []string) {
	for i, p := range c.params {
		if c.isStored() || c.Template.IsReadable(i) || c.Template.IsLossy(i) || p.isInteger {
			continue
		}
		if k := slices.IndexFunc(p.columns, (*schema.Column).IgnoresCase); k >= 0 {
			warnings = append(warnings, c.Locate("key").Errorf("cache %s: the key holds only a hash of {%s}, and %s ignores letter case, "+
				"so a change evicts only the hashes of the row's own text and of its lower case; "+
				"have the application lower-case the text before it hashes it, and put the filter `lower` first",
				c.Name, p.name, p.columns[k].Collation).Error())
		}
	}
	return warnings
}
