package catalog

import (
	"fmt"
	"slices"

	"github.com/freshet-cache/freshet/internal/keys"
)

// Ref identifies one key of a cache.
type Ref struct {
	Key string
	// Values holds the key text of each placeholder.
	Values []string
}

// KeySet is a set of keys.
type KeySet map[string]struct{}

// Deduplicate removes, in place, the refs whose keys are in s, and adds the other keys to s.
func (s KeySet) Deduplicate(refs []Ref) []Ref {
	return slices.DeleteFunc(refs, func(ref Ref) bool {
		known := len(s)
		s[ref.Key] = struct{}{}
		return len(s) == known
	})
}

// DeduplicateRefs removes refs with repeated keys, in place.
func DeduplicateRefs(refs []Ref) []Ref { return make(KeySet, len(refs)).Deduplicate(refs) }

// ParamError says what is wrong with a parameter that a caller gave.
type ParamError struct {
	Name, Problem string
}

func (e *ParamError) Error() string { return fmt.Sprintf("parameter %q %s", e.Name, e.Problem) }

// BuildRef returns the Ref for params, which has a value for each placeholder, or a *ParamError.
func (c *Cache) BuildRef(params map[string]string) (Ref, error) {
	values, bound, err := c.normalizeParams(params)
	if err != nil {
		return Ref{}, err
	}
	for i := range c.params {
		if bound&(1<<i) == 0 {
			return Ref{}, &ParamError{c.params[i].name, "is missing"}
		}
	}
	return Ref{Key: c.Template.Key(values), Values: values}, nil
}

// BuildRefFromValues is BuildRef for inputs in placeholder order. The result shares inputs if they are
// already key text.
func (c *Cache) BuildRefFromValues(inputs []string) (Ref, error) {
	if len(inputs) < len(c.params) {
		return Ref{}, &ParamError{c.params[len(inputs)].name, "is missing"}
	}
	if len(inputs) > len(c.params) {
		return Ref{}, c.newUnknownParamError(fmt.Sprintf("#%d", len(c.params)+1))
	}
	values, shared := inputs, true
	for i, input := range inputs {
		text, err := c.params[i].normalize(input)
		if err != nil {
			return Ref{}, &ParamError{c.params[i].name, err.Error()}
		}
		if text != input {
			if shared {
				values, shared = slices.Clone(inputs), false
			}
			values[i] = text
		}
	}
	return Ref{Key: c.Template.Key(values), Values: values}, nil
}

// BuildKeyPattern returns the pattern of the keys that have the values in params, and any value for the
// other placeholders.
func (c *Cache) BuildKeyPattern(params map[string]string) (keys.KeyPattern, error) {
	values, bound, err := c.normalizeParams(params)
	if err != nil {
		return keys.KeyPattern{}, err
	}
	return c.Template.KeyPattern(values, bound), nil
}

func (c *Cache) normalizeParams(params map[string]string) (values []string, bound keys.Mask, err error) {
	values = make([]string, len(c.params))
	for name, input := range params {
		i := slices.Index(c.Template.Placeholders(), name)
		if i < 0 {
			return nil, 0, c.newUnknownParamError(name)
		}
		if values[i], err = c.params[i].normalize(input); err != nil {
			return nil, 0, &ParamError{name, err.Error()}
		}
		bound |= 1 << i
	}
	return values, bound, nil
}

func (c *Cache) newUnknownParamError(name string) error {
	return &ParamError{name, "is not a placeholder of " + c.Key}
}

// ParseKey returns the Ref whose Key is exactly key. It returns false if there is none, or if the values
// cannot be recovered from key.
func (c *Cache) ParseKey(key string) (Ref, bool) {
	values, ok := c.Template.ParseKey(key)
	if !ok {
		return Ref{}, false
	}
	ref, err := c.BuildRefFromValues(values)
	if err != nil || ref.Key != key {
		return Ref{}, false
	}
	return ref, true
}

// IsStorable reports whether any value loaded for ref may be stored, because both a change and a sweep would
// find its key. A table cache can also store a row under the row's exact text: see loader.Value.Storable.
func (c *Cache) IsStorable(ref Ref) bool {
	for i := range c.params {
		if !c.params[i].isCanonical(ref.Values[i]) {
			return false
		}
	}
	return c.OwnsKey(ref)
}

// OwnsKey reports whether a sweep finds ref's key, and no other values produce it, as ("a-b", "c") and ("a",
// "b-c") do under {x}-{y}. Only such a key may be read or evicted at a caller's request.
func (c *Cache) OwnsKey(ref Ref) bool {
	switch {
	case len(c.params) > 1:
		return len(c.types.exact.FindPatternIDs(ref.Key, 1<<len(c.params)-1)) == 1
	case len(c.params) == 1 && c.params[0].alwaysMatches:
		return true
	}
	return c.types.exact.Match(ref.Key)
}
