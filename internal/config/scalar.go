package config

import (
	"errors"
	"fmt"
	"math"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

var (
	referenceRegexp    = regexp.MustCompile(`\$\$\{|\$\{[^}]*\}?`)
	variableNameRegexp = regexp.MustCompile(`^\$\{([A-Za-z_][A-Za-z0-9_]*)\}$`)
	quantityRegexp     = regexp.MustCompile(`^([0-9]+(?:\.[0-9]+)?) *([a-z]*)$`)

	booleanValues = map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}
	byteUnits     = map[string]float64{
		"": 1, "b": 1, "kb": 1 << 10, "kib": 1 << 10, "mb": 1 << 20, "mib": 1 << 20, "gb": 1 << 30, "gib": 1 << 30,
	}
)

const maxDuration = 100 * 365 * 24 * time.Hour

// expandVariables replaces each ${VAR} in text with that environment variable's value, and each $${
// with a literal ${. Values are not expanded recursively.
func expandVariables(text string) (expanded string, err error) {
	if !strings.Contains(text, "${") {
		return text, nil
	}
	expanded = referenceRegexp.ReplaceAllStringFunc(text, func(ref string) string {
		if ref == "$${" {
			return "${"
		}
		name := variableNameRegexp.FindStringSubmatch(ref)
		if name == nil {
			err = errors.New("has a ${ that is not a variable; write ${NAME}, which takes no default, or $${ for a literal ${")
			return ""
		}
		value, set := os.LookupEnv(name[1])
		if !set && err == nil {
			err = fmt.Errorf("needs the environment variable %s, which is not set", name[1])
		}
		return value
	})
	return expanded, err
}

// setScalar parses text according to v's type and tag, and stores the result in v. The caller
// prefixes an error with the setting's name. Errors never quote text, which could be a secret.
func setScalar(v reflect.Value, text string, tag reflect.StructTag) error {
	if tag.Get("text") == "exact" {
		v.SetString(text)
		return nil
	}
	text = strings.TrimSpace(text)
	if text == "" {
		return errors.New("is empty; give it a value, or remove it")
	}
	switch v.Kind() {
	case reflect.String:
		if choices := strings.Fields(tag.Get("oneof")); len(choices) > 0 {
			text = strings.ToLower(text)
			if !slices.Contains(choices, text) {
				return fmt.Errorf("must be %s", formatChoices(choices))
			}
		}
		v.SetString(text)
	case reflect.Bool:
		on, ok := booleanValues[strings.ToLower(text)]
		if !ok {
			return errors.New("must be true or false")
		}
		v.SetBool(on)
	case reflect.Float64:
		return setNumber(v, text, tag, parseFloat)
	default:
		parse := parseInteger
		if v.Type() == reflect.TypeFor[time.Duration]() {
			parse = parseDuration
		} else if tag.Get("unit") == "bytes" {
			parse = parseBytes
		}
		return setNumber(v, text, tag, parse)
	}
	return nil
}

func setNumber[N int64 | float64](v reflect.Value, text string, tag reflect.StructTag, parse func(string) (N, error)) error {
	number, err := parse(text)
	if err != nil {
		return err
	}
	if minimum, err := parse(tag.Get("min")); err == nil && number < minimum {
		return fmt.Errorf("must be at least %s", tag.Get("min"))
	}
	if maximum, err := parse(tag.Get("max")); err == nil && number > maximum {
		return fmt.Errorf("must be at most %s", tag.Get("max"))
	}
	v.Set(reflect.ValueOf(number).Convert(v.Type()))
	return nil
}

func parseInteger(text string) (int64, error) {
	number, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 64)
	if err != nil {
		return 0, errors.New("must be a whole number that fits 64 bits, such as 1000")
	}
	return number, nil
}

func parseFloat(text string) (float64, error) {
	number, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(number) || math.IsInf(number, 0) {
		return 0, errors.New("must be a number, such as 0.5")
	}
	return number, nil
}

// splitQuantity splits "1.5 GB" into the amount 1.5 and the unit "gb".
func splitQuantity(text string) (amount float64, unit string, ok bool) {
	parts := quantityRegexp.FindStringSubmatch(strings.ToLower(text))
	if parts == nil {
		return 0, "", false
	}
	amount, err := strconv.ParseFloat(parts[1], 64)
	return amount, parts[2], err == nil
}

func parseBytes(text string) (int64, error) {
	amount, unit, ok := splitQuantity(text)
	if size := amount * byteUnits[unit]; ok && byteUnits[unit] > 0 && size < math.MaxInt64 {
		return int64(size), nil
	}
	return 0, errors.New("must be a size such as 512KB, 64MB or 1GB")
}

func parseDuration(text string) (int64, error) {
	amount, unit, isQuantity := splitQuantity(text)
	normalized := strings.ToLower(strings.ReplaceAll(text, " ", ""))
	switch {
	case isQuantity && unit == "" && amount != 0:
		return 0, errors.New("needs a unit: write 30s for seconds, or use ms, m, h or d")
	case isQuantity && unit == "m" && strings.HasSuffix(text, "M"):
		return 0, errors.New("ends in M, which could mean months; write m for minutes, or d for days")
	case isQuantity && unit == "d":
		normalized = strconv.FormatFloat(amount*24, 'f', -1, 64) + "h"
	}
	duration, err := time.ParseDuration(normalized)
	if err != nil || duration < 0 || duration > maxDuration {
		return 0, errors.New("must be a duration such as 500ms, 30s, 5m, 1h30m or 7d, and under 100 years")
	}
	return int64(duration), nil
}

// formatChoices formats choices as "a, b or c".
func formatChoices(choices []string) string {
	last := len(choices) - 1
	if last == 0 {
		return choices[0]
	}
	return strings.Join(choices[:last], ", ") + " or " + choices[last]
}
