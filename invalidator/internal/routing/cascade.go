package routing

import (
	"maps"
	"slices"

	"github.com/freshet-cache/freshet/cdc"
	"github.com/freshet-cache/freshet/internal/schema"
)

// cascade is a foreign key whose action changes child rows without logging them. Such a change is
// routed as a child row in which only the referencing columns are known.
type cascade struct {
	onDelete, onUpdate schema.Action
	parentColumns      cdc.ColumnSet // the referenced columns
	parentIndexes      []int         // their indexes in a parent row
	sameKeyText        []bool        // by column: the result of hasSameKeyText

	description    string
	childLayout    *cdc.RowLayout
	changedColumns cdc.ColumnSet // the child's columns that the action can change

	onPath                bool                   // the cascade is on the recursion path being routed
	lastUnknownGeneration [cdc.Delete + 1]uint64 // by Op: 1 + the last Router.generation that routed it with no known value
}

func newCascade(fk schema.ForeignKey, parent, childLayout *cdc.RowLayout) *cascade {
	child := childLayout.Table
	c := &cascade{
		onDelete: fk.OnDelete, onUpdate: fk.OnUpdate,
		parentColumns: buildColumnSet(parent.Table, fk.ParentColumns),
		childLayout:   childLayout,
		description:   "a foreign key of " + fk.Child.String() + " cascades from " + fk.Parent.String(),
	}
	for i, name := range fk.ParentColumns {
		c.parentIndexes = append(c.parentIndexes, findColumnIndex(parent.Columns, name))
		c.sameKeyText = append(c.sameKeyText, hasSameKeyText(parent.Table.Column(name), child.Column(fk.Columns[i])))
	}
	var changed []string
	for _, column := range child.Columns {
		if column.Generated || findColumnIndex(fk.Columns, column.Name) >= 0 {
			changed = append(changed, column.Name)
		}
	}
	c.changedColumns = buildColumnSet(child, changed)
	return c
}

// hasSameKeyText reports whether values that a foreign key treats as equal have the same key text.
// Under a case-insensitive collation, the child "BOB" references the parent "bob".
func hasSameKeyText(parent, child *schema.Column) bool {
	switch {
	case parent == nil || child == nil || parent.Kind != child.Kind:
		return false
	case child.Kind == schema.Text:
		return child.IsCanonical("A ")
	default:
		return child.Kind != schema.Enum && child.Kind != schema.Set && parent.Scale == child.Scale
	}
}

func (r *Router) routeCascade(c *cascade, parent *cdc.Change) {
	action := schema.Restrict
	switch {
	case parent.Op == cdc.Delete:
		action = c.onDelete
	case parent.Op == cdc.Update && parent.Changed.Intersects(c.parentColumns) && mayHaveChanged(parent, c.parentIndexes):
		action = c.onUpdate
	}
	if action == schema.Restrict {
		return
	}
	before, known := c.buildBeforeImage(parent.Before)
	if before == nil {
		return
	}
	child := cdc.Change{Op: parent.Op, RowLayout: c.childLayout, Before: before, Changed: c.changedColumns}
	if action == schema.SetNull {
		child.Op = cdc.Update
	}
	if !known {
		// A row with no known value always affects the same keys, so it is routed once per generation.
		// This also terminates cycles.
		if c.lastUnknownGeneration[child.Op] == r.generation+1 {
			return
		}
		c.lastUnknownGeneration[child.Op] = r.generation + 1
	}
	if child.Op == cdc.Update {
		child.After = c.buildAfterImage(action, parent, known)
	}
	defer func(onPath bool, detail string) { c.onPath, r.cascadeDetail = onPath, detail }(c.onPath, r.cascadeDetail)
	c.onPath, r.cascadeDetail = true, c.description
	r.routeRowChange(&child, cdc.Cascaded)
}

// buildAfterImage returns the new values of the referencing columns in the children of an updated
// or deleted parent.
func (c *cascade) buildAfterImage(action schema.Action, parent *cdc.Change, known bool) cdc.Row {
	after := make(cdc.Row, len(c.parentIndexes))
	for i, parentIndex := range c.parentIndexes {
		switch {
		case !known:
		case action == schema.SetNull:
			after[i].State = cdc.Null
		case c.sameKeyText[i]:
			after[i] = getValue(parent.After, parentIndex)
		}
	}
	return after
}

// buildBeforeImage returns the referencing columns of parent's children, or nil if parent can have
// no children. known reports whether any value is known; none is when a cycle reaches this cascade
// again.
func (c *cascade) buildBeforeImage(parent cdc.Row) (row cdc.Row, known bool) {
	row = make(cdc.Row, len(c.parentIndexes))
	for i, parentIndex := range c.parentIndexes {
		value := getValue(parent, parentIndex)
		if value.State == cdc.Null {
			return nil, false
		}
		if value.State == cdc.Known && c.sameKeyText[i] && !c.onPath {
			row[i], known = value, true
		}
	}
	return row, known
}

// CheckCascades returns one warning for each cache that is swept when a single parent row is
// deleted. It routes such a deletion without applying it.
func (r *Rules) CheckCascades() (warnings []string) {
	var router Router
	router.SetRules(r)
	parents := maps.Clone(r.schema.Tables)
	maps.DeleteFunc(parents, func(name schema.Name, _ *schema.Table) bool { return r.cascades[name] == nil })
	warned := map[*Cache]bool{}
	for _, name := range slices.SortedFunc(maps.Keys(parents), schema.Name.Compare) {
		layout := &cdc.RowLayout{Table: parents[name], Columns: r.GetRequiredColumns(parents[name])}
		router.RouteChange(&cdc.Change{Op: cdc.Delete, RowLayout: layout, Before: slices.Repeat(cdc.Row{{Text: "1", State: cdc.Known}}, len(layout.Columns))})
		for _, invalidation := range router.TakeInvalidations() {
			for _, pattern := range invalidation.Patterns {
				if pattern.Reason == cdc.Cascaded && !warned[invalidation.Cache] {
					warned[invalidation.Cache] = true
					warnings = append(warnings, invalidation.Cache.Locate("key").Errorf("cache %s: deleting any row of %s sweeps keys such as %q, "+
						"because %s, and the parent row does not name the keys of its children; if such deletions are frequent, "+
						"make that foreign key ON DELETE RESTRICT and change the children first", invalidation.Cache.Name, name, pattern.String(), pattern.Detail).Error())
				}
			}
		}
	}
	return warnings
}
