package schema

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

var (
	decimalSyntax  = regexp.MustCompile(`^([+-]?)([0-9]*)(?:\.([0-9]*))?$`)
	timeSyntax     = regexp.MustCompile(`^(-?)([0-9]{1,3})(:[0-5][0-9]:[0-5][0-9])(?:\.([0-9]+))?$`)
	dateTimeSyntax = regexp.MustCompile(`^([0-9]{4}-(?:0[0-9]|1[0-2])-(?:[0-2][0-9]|3[01]))` +
		`(?:[ T]((?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9])(?:\.([0-9]+))?(Z|[+-][0-9]{2}:[0-9]{2})?)?$`)
)

// Normalize converts a user's input to key text: 007 becomes 7, and 1.5 becomes 1.50. The error completes a
// sentence that starts with the value's name.
func (c *Column) Normalize(input string) (string, error) {
	switch c.Kind {
	case Text:
		return normalizeText(input)
	case Integer:
		return normalizeInteger(input, 8*c.Size, c.Unsigned)
	case Bit:
		return normalizeInteger(input, c.Size, true)
	case Decimal:
		return c.normalizeDecimal(input)
	case Year:
		if year, err := strconv.Atoi(input); err == nil && (year == 0 || 1901 <= year && year <= 2155) {
			return fmt.Sprintf("%04d", year), nil
		}
		return "", errors.New("must be a year from 1901 to 2155")
	case Time:
		return c.normalizeTime(input)
	case Date, DateTime, Timestamp:
		return c.normalizeDate(input)
	case Enum, Set:
		return c.normalizeLabels(input)
	case Binary:
		return c.normalizeBinary(input)
	case UUID:
		if raw, ok := parseHex(input); ok && len(raw) == 16 {
			return fmt.Sprintf("%x-%x-%x-%x-%x", raw[:4], raw[4:6], raw[6:8], raw[8:10], raw[10:]), nil
		}
		return "", errors.New("must be a UUID")
	case Address:
		if addr, err := netip.ParseAddr(input); err == nil && addr.Zone() == "" && addr.Is4() == (c.DataType == "inet4") {
			return FormatAddress(addr.AsSlice()), nil
		}
		return "", fmt.Errorf("must be an %s address", strings.ToUpper(c.DataType))
	}
	return "", fmt.Errorf("is a %s column, which cannot be in a key", strings.ToUpper(c.DataType))
}

func normalizeText(input string) (string, error) {
	if !utf8.ValidString(input) {
		return "", errors.New("must be UTF-8 text")
	}
	return input, nil
}

func normalizeInteger(input string, bits int, unsigned bool) (string, error) {
	if bits <= 0 || bits > 64 {
		bits = 64
	}
	var (
		buffer [20]byte
		text   []byte
	)
	if unsigned {
		n, err := strconv.ParseUint(strings.TrimPrefix(input, "+"), 10, bits)
		if err != nil {
			return "", fmt.Errorf("must be an integer from 0 to %d", uint64(math.MaxUint64)>>(64-bits))
		}
		text = strconv.AppendUint(buffer[:0], n, 10)
	} else {
		n, err := strconv.ParseInt(input, 10, bits)
		if err != nil {
			maxValue := int64(math.MaxInt64) >> (64 - bits)
			return "", fmt.Errorf("must be an integer from %d to %d", -maxValue-1, maxValue)
		}
		text = strconv.AppendInt(buffer[:0], n, 10)
	}
	if string(text) == input {
		return input, nil // the usual case, which allocates nothing
	}
	return string(text), nil
}

// formatFraction returns a decimal point and digits, padded to Scale. It returns false if digits has more
// than Scale significant digits.
func (c *Column) formatFraction(digits string) (string, bool) {
	digits = strings.TrimRight(digits, "0")
	if c.Scale == 0 || len(digits) > c.Scale {
		return "", digits == ""
	}
	return "." + digits + strings.Repeat("0", c.Scale-len(digits)), true
}

func (c *Column) normalizeDecimal(input string) (string, error) {
	if m := decimalSyntax.FindStringSubmatch(input); m != nil && m[2]+m[3] != "" {
		whole := strings.TrimLeft(m[2], "0")
		fraction, ok := c.formatFraction(m[3])
		negative := m[1] == "-" && strings.Trim(m[2]+m[3], "0") != ""
		if ok && len(whole) <= c.Size-c.Scale && (!negative || !c.Unsigned) {
			if whole == "" {
				whole = "0"
			}
			if negative {
				whole = "-" + whole
			}
			return whole + fraction, nil
		}
	}
	return "", fmt.Errorf("must be a number that fits DECIMAL(%d,%d)", c.Size, c.Scale)
}

func (c *Column) normalizeTime(input string) (string, error) {
	if m := timeSyntax.FindStringSubmatch(input); m != nil {
		sign := m[1]
		if strings.Trim(input, "-0:.") == "" {
			sign = ""
		}
		hours, _ := strconv.Atoi(m[2])
		if fraction, ok := c.formatFraction(m[4]); ok && hours <= 838 {
			return fmt.Sprintf("%s%02d%s%s", sign, hours, m[3], fraction), nil
		}
	}
	return "", fmt.Errorf("must be a time such as 10:30:00, with at most %d digits of fraction", c.Scale)
}

func (c *Column) normalizeDate(input string) (string, error) {
	m := dateTimeSyntax.FindStringSubmatch(input)
	if c.Kind == Date {
		if m == nil || m[2] != "" {
			return "", errors.New("must be a date such as 2024-03-01")
		}
		return input, nil
	}
	if m != nil {
		date, clock, zone := m[1], m[2], m[4]
		if clock == "" {
			clock = "00:00:00"
		}
		fraction, ok := c.formatFraction(m[3])
		if ok && zone == "" {
			return date + " " + clock + fraction, nil
		}
		// Only a TIMESTAMP is an instant, which can be given in any zone.
		instant, err := time.Parse(time.RFC3339, date+"T"+clock+zone)
		if utc := instant.UTC(); ok && err == nil && c.Kind == Timestamp && 1970 <= utc.Year() && utc.Year() <= 9999 {
			return utc.Format(time.DateTime) + fraction, nil
		}
	}
	return "", fmt.Errorf("must be a date and time such as 2024-03-01 10:30:00, with at most %d digits of fraction", c.Scale)
}

func (c *Column) normalizeLabels(input string) (string, error) {
	if c.Labels == nil || input == "" {
		return normalizeText(input)
	}
	parts := []string{input}
	if c.Kind == Set {
		parts = strings.Split(input, ",")
	}
	var bits uint64
	for _, part := range parts {
		index := slices.Index(c.Labels, part)
		if index < 0 && strings.HasSuffix(c.Collation, "_ci") {
			index = slices.IndexFunc(c.Labels, func(label string) bool { return strings.EqualFold(label, part) })
		}
		if index < 0 {
			return "", fmt.Errorf("must be among %q", c.Labels)
		}
		if c.Kind == Enum {
			return c.Labels[index], nil
		}
		bits |= 1 << index
	}
	text, _ := c.FormatLabel(bits)
	return text, nil
}

func (c *Column) normalizeBinary(input string) (string, error) {
	raw, ok := parseHex(input)
	if !ok || len(raw) > c.Size {
		return "", fmt.Errorf("must be at most %d bytes, in hex", c.Size)
	}
	if c.DataType == "binary" {
		raw = append(raw, make([]byte, c.Size-len(raw))...)
	}
	return hex.EncodeToString(raw), nil
}

// parseHex decodes hex, which may contain the dashes of a UUID.
func parseHex(input string) ([]byte, bool) {
	if len(input) == 36 && strings.Count(input, "-") == 4 {
		input = strings.ReplaceAll(input, "-", "")
	}
	raw, err := hex.DecodeString(input)
	return raw, err == nil
}

// FormatAddress returns the key text of an INET4's 4 bytes or an INET6's 16. Like MariaDB and unlike netip,
// it also shortens a single zero group, and ends an address in ::/96 in dotted form.
func FormatAddress(raw []byte) string {
	addr, _ := netip.AddrFromSlice(raw)
	if !addr.Is6() || addr.Is4In6() {
		return addr.String()
	}
	if [12]byte(raw) == [12]byte{} && raw[12]|raw[13] != 0 {
		return "::" + netip.AddrFrom4([4]byte(raw[12:])).String()
	}
	text := addr.String()
	if strings.Contains(text, "::") {
		return text
	}
	groups := strings.Split(text, ":")
	if index := slices.Index(groups, "0"); index >= 0 {
		return strings.Join(groups[:index], ":") + "::" + strings.Join(groups[index+1:], ":")
	}
	return text
}
