package loader

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"
	"strconv"
	"sync"

	"github.com/jmoiron/sqlx"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/config"
	"github.com/freshet-cache/freshet/internal/encode"
	"github.com/freshet-cache/freshet/internal/sqlexec"
)

// listing buffers the keys of a selection that MySQL would have to run again for each page: the top rows by
// some order, or a query. values holds each placeholder value followed by catalog.ValueSeparator.
type listing struct {
	id     string // a digest, so that a cursor matches only the same keys in the same order
	values []byte
}

// Lister lists the keys of caches, and retains the listings that are being paged
// through. The zero value is ready, and is safe for concurrent use.
type Lister struct {
	mu       sync.Mutex
	listings map[string][]listing // by cache
}

// maxListingsPerCache lets a warm-up and a scheduled refresh overlap, and limits the memory of abandoned
// listings.
const maxListingsPerCache = 3

func (l *Lister) takeListing(cache, id string) (listing, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.IndexFunc(l.listings[cache], func(candidate listing) bool { return candidate.id == id })
	if i < 0 {
		return listing{}, false
	}
	found := l.listings[cache][i]
	l.listings[cache] = slices.Delete(l.listings[cache], i, i+1)
	return found, true
}

func (l *Lister) putListing(cache string, list listing) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.listings == nil {
		l.listings = make(map[string][]listing)
	}
	listings := append(l.listings[cache], list)
	l.listings[cache] = slices.Delete(listings, 0, max(0, len(listings)-maxListingsPerCache))
}

func (l *Lister) listBuffered(ctx context.Context, c *catalog.Cache, q sqlx.QueryerContext, sel config.Warm, position cursor, pageSize int) ([]catalog.Ref, *cursor, error) {
	if len(c.Template.Placeholders()) == 0 {
		return []catalog.Ref{{Key: c.Template.Key(nil)}}, nil, nil
	}
	list, isBuffered := l.takeListing(c.Name, position.Listing)
	if !isBuffered {
		var err error
		if list, err = runListing(ctx, c, q, sel); err != nil {
			return nil, nil, err
		}
	}
	if list.id != position.Listing || position.Offset < 0 || position.Offset > len(list.values) {
		position = cursor{Listing: list.id}
	}

	var refs []catalog.Ref
	rest := list.values[position.Offset:]
	for ; pageSize > 0 && len(rest) > 0; pageSize-- {
		values := make([]string, len(c.Template.Placeholders()))
		for i := range values {
			var value []byte
			value, rest, _ = bytes.Cut(rest, []byte(catalog.ValueSeparator))
			values[i] = string(value)
		}
		if ref, err := c.BuildRefFromValues(values); err == nil {
			refs = append(refs, ref)
		}
	}
	if len(rest) == 0 {
		return refs, nil, nil
	}
	l.putListing(c.Name, list)
	position.Offset = len(list.values) - len(rest)
	return refs, &position, nil
}

func runListing(ctx context.Context, c *catalog.Cache, q sqlx.QueryerContext, sel config.Warm) (listing, error) {
	var (
		list  listing
		count int
	)
	add := func(values []string) error {
		count++
		if sel.Limit > 0 && count > sel.Limit {
			return sqlexec.ErrStopIteration
		}
		for _, value := range values {
			list.values = append(append(list.values, value...), catalog.ValueSeparator...)
		}
		if len(list.values) > maxResultBytes {
			return ErrTooLarge
		}
		return nil
	}

	for _, params := range sel.Params {
		ref, err := c.BuildRef(params)
		if err == nil {
			err = add(ref.Values)
		}
		if err != nil && !errors.Is(err, sqlexec.ErrStopIteration) {
			return listing{}, err
		}
	}
	var err error
	switch {
	case sel.Query != "":
		err = listQuery(ctx, c, q, sel.Query, add)
	case c.ListsTable(sel):
		err = listTopRows(ctx, c, q, sel, add)
	case len(sel.Params) == 0:
		err = errors.New("its keys have placeholders; give their values in warm.params or warm.query")
	}
	digest := sha256.Sum256(list.values)
	list.id = hex.EncodeToString(digest[:12])
	return list, err
}

func listQuery(ctx context.Context, c *catalog.Cache, q sqlx.QueryerContext, sql string, add func([]string) error) error {
	cmd, err := catalog.ParseListingQuery(sql)
	if err != nil {
		return err
	}
	var placeholders []int
	values := make([]string, len(c.Template.Placeholders()))
	return c.Database().Read(ctx, q, cmd, sqlexec.Reader{
		CancelOn: sizeErrors,
		OnColumns: func(row encode.Row) (err error) {
			placeholders, err = c.RequireAllPlaceholders(row)
			return err
		},
		OnRow: func(row encode.Row) error {
			if !c.SetKeyTexts(values, row, placeholders) {
				return nil
			}
			return add(values)
		},
	})
}

func listTopRows(ctx context.Context, c *catalog.Cache, q sqlx.QueryerContext, sel config.Warm, add func([]string) error) error {
	if len(c.TableSource.Plans) == 0 {
		return nil
	}
	cmd, err := c.BuildTopRowsQuery(sel, c.TableSource.Plans)
	if err != nil {
		return err
	}
	values := make([]string, len(c.Template.Placeholders()))
	return c.Database().Read(ctx, q, cmd, sqlexec.Reader{CancelOn: sizeErrors, OnRow: func(row encode.Row) error {
		plan, err := strconv.Atoi(row[len(row)-1].KeyText())
		if err != nil {
			return err
		}
		c.Deps[0].FillCaptures(values, c.TableSource.Plans[plan].Captures)
		c.SetKeyTexts(values, row, c.TableSource.ColumnPlaceholders)
		return add(values)
	}})
}
