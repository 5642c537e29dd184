// Package migrations holds the SQL that creates the write-back tables. Every statement is
// idempotent, so either Freshet or a DBA can run it first.
package migrations

import (
	"context"
	"database/sql"
	"embed"
	"io/fs"
	"strings"

	"github.com/pressly/goose/v3"
)

//go:embed *.sql
var files embed.FS

// Apply runs the pending migrations in db's default database, and returns their file names.
func Apply(ctx context.Context, db *sql.DB) ([]string, error) {
	provider, err := goose.NewProvider(goose.DialectMySQL, db, files, goose.WithTableName("freshet_migrations"))
	if err != nil {
		return nil, err
	}
	results, err := provider.Up(ctx)
	names := []string{}
	for _, result := range results {
		names = append(names, result.Source.Path)
	}
	return names, err
}

// SQL returns every migration's statements, in order.
func SQL() string {
	var all strings.Builder
	names, _ := fs.Glob(files, "*.sql") // cannot fail for embedded files
	for _, name := range names {
		text, _ := files.ReadFile(name)
		all.WriteString(strings.Replace(string(text), "+goose Up", name, 1))
	}
	return all.String()
}
