package sqlcheck

import (
	"slices"
	"strings"

	"github.com/pingcap/tidb/pkg/parser"
	"github.com/pingcap/tidb/pkg/parser/ast"
	_ "github.com/pingcap/tidb/pkg/parser/test_driver" // the parser's literals, without the rest of TiDB

	"github.com/freshet-cache/freshet/internal/schema"
)

// references holds the names that one SELECT refers to, including in subqueries. A name's Schema is empty if
// the statement does not qualify it.
type references struct {
	tables    []*tableReference
	columns   []columnReference
	calls     []schema.Name
	isGuessed bool // the parser failed, so some of tables may not be tables
}

// tableReference is one occurrence of a table or view.
type tableReference struct {
	name       schema.Name
	alias      string // the table's name if it has no alias
	allColumns bool   // the statement may read every column
}

// columnReference is one occurrence of a column. The column "*" means all columns.
type columnReference struct{ qualifier, column string }

func (t selectTokens) parseReferences() (refs *references) {
	defer func() {
		if recover() != nil { // test_driver panics on numbers of many digits
			refs = t.guessReferences()
		}
	}()
	sql, _ := t.buildSQL(nil)
	statement, err := parser.New().ParseOneStmt(sql, "", "")
	if err != nil {
		return t.guessReferences()
	}
	w := &visitor{references: &references{}}
	statement.Accept(w)
	return w.references
}

// findColumns returns the columns of table that the statement may read through s, or nil for all of them. It
// ignores scopes: an unqualified name counts for every table that has such a column, so the result is a
// superset.
func (refs *references) findColumns(s *tableReference, table *schema.Table) []string {
	if s.allColumns || table == nil {
		return nil
	}
	columns := []string{}
	for _, ref := range refs.columns {
		if ref.qualifier != "" && !strings.EqualFold(ref.qualifier, s.alias) {
			continue
		}
		switch column := table.Column(ref.column); {
		case ref.column == "*", strings.EqualFold(ref.column, "_rowid"):
			return nil
		case column == nil:
		case column.Generated: // a change may be logged only in the columns that it is computed from
			return nil
		default:
			columns = append(columns, column.Name)
		}
	}
	return columns
}

// visitor collects references from a syntax tree.
type visitor struct {
	*references
	scopes []queryScope // one for each query that encloses the node being visited
}

type queryScope struct {
	ctes      []string
	recursive bool
	star      bool // it selects an unqualified *
}

func (w *visitor) currentScope() *queryScope { return &w.scopes[len(w.scopes)-1] }

// Enter implements [ast.Visitor].
func (w *visitor) Enter(node ast.Node) (ast.Node, bool) {
	switch n := node.(type) {
	case *ast.SelectStmt:
		w.enterSelect(n)
	case *ast.SetOprStmt, *ast.SetOprSelectList:
		w.scopes = append(w.scopes, queryScope{})
	case *ast.WithClause:
		w.currentScope().recursive = n.IsRecursive
	case *ast.CommonTableExpression:
		if l := w.currentScope(); l.recursive {
			l.ctes = append(l.ctes, n.Name.O)
		}
	case *ast.TableSource:
		if table, ok := n.Source.(*ast.TableName); ok {
			w.addTable(table, n.AsName.O)
			return node, true
		}
	case *ast.TableName:
		w.addTable(n, "")
	case *ast.Join:
		for _, column := range n.Using {
			w.columns = append(w.columns, columnReference{column: column.Name.O})
		}
		if n.NaturalJoin {
			w.columns = append(w.columns, columnReference{column: "*"})
		}
	case *ast.ColumnName:
		w.columns = append(w.columns, columnReference{n.Table.O, n.Name.O})
	case *ast.FuncCallExpr:
		// With an argument, UNIX_TIMESTAMP only converts it, and does not read the clock.
		isConversion := n.Schema.O == "" && n.FnName.L == ast.UnixTimestamp && len(n.Args) > 0
		if !isConversion {
			w.calls = append(w.calls, schema.Name{Schema: n.Schema.O, Table: n.FnName.O})
		}
	}
	return node, false
}

// Leave implements [ast.Visitor].
func (w *visitor) Leave(node ast.Node) (ast.Node, bool) {
	switch n := node.(type) {
	case *ast.SelectStmt, *ast.SetOprStmt, *ast.SetOprSelectList:
		w.scopes = w.scopes[:len(w.scopes)-1]
	case *ast.CommonTableExpression:
		// The name enters scope only now: in WITH t AS (SELECT * FROM t), the inner t is the table.
		w.currentScope().ctes = append(w.currentScope().ctes, n.Name.O)
	}
	return node, true
}

func (w *visitor) enterSelect(n *ast.SelectStmt) {
	w.scopes = append(w.scopes, queryScope{star: n.Kind == ast.SelectStmtKindTable})
	if n.Fields == nil {
		return
	}
	for _, field := range n.Fields.Fields {
		switch {
		case field.WildCard == nil:
		case field.WildCard.Table.O == "":
			w.currentScope().star = true
		default:
			w.columns = append(w.columns, columnReference{field.WildCard.Table.O, "*"})
		}
	}
}

func (w *visitor) addTable(table *ast.TableName, alias string) {
	name := schema.Name{Schema: table.Schema.O, Table: table.Name.O}
	if name.Schema == "" && slices.ContainsFunc(w.scopes, func(l queryScope) bool { return slices.Contains(l.ctes, name.Table) }) {
		return
	}
	if alias == "" {
		alias = name.Table
	}
	w.tables = append(w.tables, &tableReference{name: name, alias: alias, allColumns: w.currentScope().star})
}
