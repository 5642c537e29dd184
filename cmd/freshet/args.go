package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/freshet-cache/freshet/internal/bulk"
	"github.com/freshet-cache/freshet/internal/catalog"
)

// parseParams parses arguments such as id=7.
func parseParams(args []string) (map[string]string, error) {
	params := map[string]string{}
	for _, arg := range args {
		name, value, ok := strings.Cut(arg, "=")
		if _, isDuplicate := params[name]; !ok || isDuplicate {
			return nil, usageError{fmt.Errorf("%q: give each parameter once, as name=value", arg)}
		}
		params[name] = value
	}
	return params, nil
}

// selectCaches returns the caches in names, or all caches if names is empty. It returns an error if the running
// worker's config for one of them conflicts with this config.
func selectCaches(ctx context.Context, runner *bulk.Runner, names []string) (caches []*catalog.Cache, err error) {
	var allNames []string
	for _, cache := range runner.Catalog.Caches() {
		allNames = append(allNames, cache.Name)
		if len(names) == 0 || slices.Contains(names, cache.Name) {
			caches = append(caches, cache)
		}
	}
	for _, name := range names {
		if !slices.Contains(allNames, name) {
			return nil, usageError{fmt.Errorf("there is no cache %q; the file has %s", name, strings.Join(allNames, ", "))}
		}
	}
	if len(names) == 0 {
		names = allNames
	}
	if err := expectConfig(ctx, runner.Config, runner.Store); err != nil {
		return nil, err
	}
	return caches, runner.Store.State.CheckConflicts(ctx, names...)
}

func parseIDs(args []string) (ids []int64, err error) {
	ids = make([]int64, len(args))
	for i, arg := range args {
		if ids[i], err = strconv.ParseInt(arg, 10, 64); err != nil {
			return nil, err
		}
	}
	return ids, nil
}
