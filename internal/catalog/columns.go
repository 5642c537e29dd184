package catalog

import (
	"slices"
	"strings"

	"github.com/freshet-cache/freshet/internal/encode"
)

// columnError means that a statement returns the wrong columns.
type columnError string

func (e columnError) Error() string { return string(e) }

// mapColumnsToPlaceholders returns the index of the placeholder that each column of row is named after.
func (c *Cache) mapColumnsToPlaceholders(row encode.Row) ([]int, error) {
	placeholders := make([]int, len(row))
	for i := range row {
		column := &row[i].Column
		placeholders[i] = slices.IndexFunc(c.Template.Placeholders(), func(name string) bool { return strings.EqualFold(name, column.Name) })
		if placeholders[i] < 0 {
			return nil, columnError("column " + column.Name + " is not a placeholder of " + c.Key + "; rename it with AS")
		}
		if !column.IsKeyable() {
			return nil, columnError("column " + column.Name + " is " + column.DataType + ", which cannot be in a key")
		}
	}
	return placeholders, nil
}

// SetKeyTexts sets values[placeholders[i]] to the key text of row[i]. It returns false if a cell is NULL,
// since such a row has no key.
func (c *Cache) SetKeyTexts(values []string, row encode.Row, placeholders []int) bool {
	for i, placeholder := range placeholders {
		if row[i].Null {
			return false
		}
		if c.IsBinaryText(placeholder, &row[i].Column) {
			values[placeholder] = string(row[i].Text)
		} else {
			values[placeholder] = row[i].KeyText()
		}
	}
	return true
}

// RequireAllPlaceholders returns the index of the placeholder that each column of row is named after. It
// fails unless every placeholder has a column.
func (c *Cache) RequireAllPlaceholders(row encode.Row) ([]int, error) {
	placeholders, err := c.mapColumnsToPlaceholders(row)
	for i := range c.params {
		if err == nil && !slices.Contains(placeholders, i) {
			err = columnError("no column is named " + c.params[i].name + "; return one for each placeholder")
		}
	}
	return placeholders, err
}
