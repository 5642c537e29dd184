// Package upgrade tests that this version opens what an earlier release stored:
// no write is lost or doubled, and no cache is swept.
//
// Each directory of testdata is the state of MySQL and Redis after one release
// crashed. The release's own binary wrote it, driven by the record command:
//
//	go run ./internal/testing/upgrade/record RELEASE_BINARY internal/testing/upgrade/testdata/RELEASE
//
// The files are:
//
//   - caches.yaml, the release's config without its server addresses.
//   - redis.txt, every key as the commands that create it.
//   - mysql.sql, every table, with the ledger and the dead letters.
//   - auto.cnf and the last binlog file, copied from MySQL 8.4's data directory. A server
//     that starts with them is the checkpoint's own, so the checkpoint is not rewritten.
//
// Only these times are rewritten, so that the date does not matter: a key's TTL restarts
// at its recorded value, freshet_ledger.flushed_at becomes the current time, and the
// killed leader's term is expired.
package upgrade
