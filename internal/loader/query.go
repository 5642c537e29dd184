package loader

import (
	"context"

	"github.com/freshet-cache/freshet/internal/catalog"
	"github.com/freshet-cache/freshet/internal/encode"
	"github.com/freshet-cache/freshet/internal/sqlexec"
)

// loadQueryValues loads refs of a query cache, with one statement for each.
func (b *batch) loadQueryValues(ctx context.Context, refIndexes []int) error {
	for _, refIndex := range refIndexes {
		var err error
		if dep := b.QuerySource.FindMissingShard(b.refs[refIndex].Values); dep != nil {
			err = b.CheckShards(ctx, b.q, dep)
		} else {
			b.values[refIndex], err = b.loadQueryValue(ctx, b.refs[refIndex])
		}
		if b.isUnrepresentable(err, refIndex) {
			b.values[refIndex] = Value{}
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (b *batch) loadQueryValue(ctx context.Context, ref catalog.Ref) (Value, error) {
	value, list := Value{Storable: true}, []byte{'['}
	onRow := func(row encode.Row) (err error) {
		if b.One {
			if value, err = b.encodeRow(row); err != nil {
				return err
			}
			return sqlexec.ErrStopIteration
		}
		before := len(list)
		if before > 1 {
			list = append(list, ',')
		}
		list = row.AppendJSON(list)
		return b.addBytes(len(list) - before)
	}
	reader := sqlexec.Reader{OnColumns: b.QuerySource.CheckColumns, OnRow: onRow, Casts: &b.QuerySource.Casts, CancelOn: sizeErrors}
	err := b.Database().Read(ctx, b.q, b.BuildQuery(ref.Values), reader)
	if !b.One {
		value.Found, value.Data = true, append(list, ']')
	}
	value.Storable = value.Storable && b.IsStorable(ref)
	return value, err
}
