package main

import (
	"context"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"
	"github.com/redis/go-redis/v9"
)

// dumpRedis returns the commands that create every key, one a line, with each
// argument as a Go string literal. Unlike DUMP's output, any Redis version loads them.
func dumpRedis(client *redis.Client) string {
	ctx := context.Background()
	var output strings.Builder
	writeCommand := func(args ...string) { fmt.Fprintln(&output, strings.Trim(fmt.Sprintf("%q", args), "[]")) }
	for _, key := range slices.Sorted(slices.Values(must(client.Keys(ctx, "*").Result()))) {
		switch keyType := must(client.Type(ctx, key).Result()); keyType {
		case "string":
			writeCommand("SET", key, must(client.Get(ctx, key).Result()))
		case "hash":
			fields := must(client.HGetAll(ctx, key).Result())
			for _, name := range slices.Sorted(maps.Keys(fields)) {
				writeCommand("HSET", key, name, fields[name])
			}
		case "list":
			for _, element := range must(client.LRange(ctx, key, 0, -1).Result()) {
				writeCommand("RPUSH", key, element)
			}
		case "set":
			writeCommand(append([]string{"SADD", key}, must(client.SMembers(ctx, key).Result())...)...)
		default:
			panic("key " + key + " has the unsupported type " + keyType)
		}
		if ttl := must(client.PTTL(ctx, key).Result()); ttl > 0 {
			writeCommand("PEXPIRE", key, fmt.Sprint(ttl.Milliseconds()))
		}
	}
	return output.String()
}

// dumpTables returns the statements that create every table of db, with its rows.
func dumpTables(db *sqlx.DB) string {
	var output strings.Builder
	var tables []string
	check(db.Select(&tables, "SHOW TABLES"))
	for _, table := range tables {
		var definition string
		check(db.QueryRow("SHOW CREATE TABLE "+table).Scan(new(string), &definition))
		fmt.Fprintf(&output, "%s;\n", definition)
		rows := must(db.Queryx("SELECT * FROM " + table))
		columns := must(rows.ColumnTypes())
		for rows.Next() {
			literals := make([]string, len(columns))
			for i, value := range must(rows.SliceScan()) {
				literals[i] = formatLiteral(value, columns[i])
			}
			fmt.Fprintf(&output, "INSERT INTO %s VALUES (%s);\n", table, strings.Join(literals, ", "))
		}
		check(rows.Err())
	}
	return output.String()
}

func formatLiteral(value any, column *sql.ColumnType) string {
	text, isText := value.([]byte)
	switch {
	case value == nil:
		return "NULL"
	case !isText:
		return fmt.Sprint(value)
	case column.DatabaseTypeName() == "BINARY":
		return fmt.Sprintf("X'%x'", text)
	}
	return "'" + strings.NewReplacer(`\`, `\\`, `'`, `''`).Replace(string(text)) + "'"
}
