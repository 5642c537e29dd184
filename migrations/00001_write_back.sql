-- +goose Up
CREATE TABLE IF NOT EXISTS freshet_logs (
  log      VARBINARY(512) NOT NULL PRIMARY KEY,
  epoch    BIGINT NOT NULL DEFAULT 0 COMMENT 'changes when Redis loses the log',
  position BIGINT NOT NULL DEFAULT 0 COMMENT 'of the entry that was flushed last',
  horizon  BIGINT NOT NULL DEFAULT 0 COMMENT 'the latest position that was pruned from freshet_ledger'
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS freshet_ledger (
  log        VARBINARY(512) NOT NULL,
  writer     BINARY(16) NOT NULL,
  number     BIGINT UNSIGNED NOT NULL COMMENT 'of the latest entry that was flushed',
  position   BIGINT NOT NULL,
  flushed_at DATETIME NOT NULL COMMENT 'UTC',
  PRIMARY KEY (log, writer),
  KEY by_age (log, flushed_at)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

CREATE TABLE IF NOT EXISTS freshet_dead_letters (
  id        BIGINT UNSIGNED NOT NULL AUTO_INCREMENT PRIMARY KEY,
  namespace VARBINARY(255) NOT NULL,
  cache     VARBINARY(255) NOT NULL,
  failed_at DATETIME NOT NULL COMMENT 'UTC',
  error     TEXT NOT NULL,
  letter    LONGTEXT NOT NULL COMMENT 'the write, as JSON',
  KEY by_cache (namespace, cache)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = utf8mb4;
