package format

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/schema"
)

const (
	day             = 24 * time.Hour
	preciseDateTime = "2006-01-02 15:04:05.999999999"

	// This is the range of MySQL's dates, in Unix seconds.
	minUnixSeconds, maxUnixSeconds = -62167219200, 253402300799
)

var (
	unitsByType = map[string][]time.Duration{
		"Date": {day},
		"Time": {time.Millisecond}, "Timestamp": {time.Millisecond},
		"MicroTime": {time.Microsecond}, "MicroTimestamp": {time.Microsecond},
		"NanoTime": {time.Nanosecond}, "NanoTimestamp": {time.Nanosecond},
	}
	allUnits = []time.Duration{day, time.Millisecond, time.Microsecond, time.Nanosecond}
)

// listTimeUnits returns the possible units of a numeric time. Only the message's schema identifies the
// time.precision.mode in use.
func listTimeUnits(column *schema.Column, fieldType *connectType) []time.Duration {
	if known := unitsByType[fieldType.getLogicalName()]; known != nil {
		return known
	}
	if column.Kind == schema.Date {
		return allUnits
	}
	return allUnits[1:]
}

func mayBeMilliseconds(column *schema.Column, fieldType *connectType, value rawJSON) bool {
	if !value.isNumber() || !slices.Contains(listTimeUnits(column, fieldType), time.Millisecond) {
		return false
	}
	n, err := strconv.ParseInt(string(value), 10, 64)
	return err == nil && isInRange(column, n, time.Millisecond)
}

func isInRange(column *schema.Column, n int64, unit time.Duration) bool {
	if unit == day {
		return minUnixSeconds/86400 <= n && n <= maxUnixSeconds/86400
	}
	seconds := n / int64(time.Second/unit)
	switch {
	case column.Kind != schema.Time:
		return minUnixSeconds <= seconds && seconds <= maxUnixSeconds
	case unit == time.Millisecond:
		return 0 <= n && seconds <= 86400 // Kafka Connect's own type holds a time of day
	}
	return -839*3600 < seconds && seconds < 839*3600
}

// readTime adds the candidates for ISO 8601 text, or for a count of time units since the Unix epoch or since midnight.
func readTime(candidates *candidateValues, fieldType *connectType, value rawJSON) {
	if value.isString() {
		candidates.add(strings.TrimSuffix(string(value.getText()), "Z"))
	} else if n, err := strconv.ParseInt(string(value), 10, 64); err == nil {
		for _, unit := range listTimeUnits(candidates.column, fieldType) {
			if isInRange(candidates.column, n, unit) {
				candidates.add(formatTime(candidates.column, n, unit))
			}
		}
	}
	if kind := candidates.column.Kind; kind == schema.Date || kind == schema.DateTime {
		// By default, Debezium maps the years 0-99 to 1970-2069.
		for _, value := range candidates.values {
			if year := value.Text[:4]; "1970" <= year && year <= "2069" {
				candidates.add("00" + value.Text[2:])
			}
		}
	}
	if slices.ContainsFunc(candidates.values, isEpoch) || hasDefaultDate(candidates.column) && slices.ContainsFunc(candidates.values, candidates.isDefault) {
		candidates.addZeroDate()
	}
}

// mayBeZeroDate reports whether value may be Debezium's non-NULL substitute for a date with a zero component: the
// column's default, or else the Unix epoch.
func mayBeZeroDate(column *schema.Column, fieldType *connectType, value rawJSON) bool {
	if fieldType == nil && hasDefaultDate(column) || fieldType != nil && bytes.Equal(fieldType.Default, value) {
		return true
	}
	return string(value) == "0" || bytes.HasPrefix(value, []byte(`"1970-01-01`))
}

// hasDefaultDate reports whether a column's default is a date, not NULL or an expression.
func hasDefaultDate(column *schema.Column) bool {
	text := strings.TrimPrefix(column.Default, "'")
	return hasDate(column) && text != "" && '0' <= text[0] && text[0] <= '9'
}

func (c *candidateValues) isDefault(value cdc.Value) bool {
	return value.Text == strings.Trim(c.column.Default, "'")
}

func isEpoch(value cdc.Value) bool { return strings.TrimRight(value.Text, "0:. ") == "1970-01-01" }

func formatTime(column *schema.Column, n int64, unit time.Duration) string {
	if unit == day {
		return time.Unix(n*86400, 0).UTC().Format(time.DateOnly)
	}
	if column.Kind == schema.Time {
		sign, span := "", (time.Duration(n) * unit).Abs()
		if n < 0 {
			sign = "-"
		}
		return fmt.Sprintf("%s%d:%s", sign, span/time.Hour, time.Time{}.Add(span).Format("04:05.999999999"))
	}
	perSecond := int64(time.Second / unit)
	text := time.Unix(n/perSecond, n%perSecond*int64(unit)).UTC().Format(preciseDateTime)
	return strings.TrimSuffix(text, " 00:00:00") // so that midnight is also valid for a DATE column
}
