CREATE TABLE `articles` (
  `id` int NOT NULL,
  `title` text,
  `views` bigint NOT NULL DEFAULT '0',
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
INSERT INTO articles VALUES (1, 'one', 111);
INSERT INTO articles VALUES (2, 'two', 0);
CREATE TABLE `freshet_dead_letters` (
  `id` bigint unsigned NOT NULL AUTO_INCREMENT,
  `namespace` varbinary(255) NOT NULL,
  `cache` varbinary(255) NOT NULL,
  `failed_at` datetime NOT NULL COMMENT 'UTC',
  `error` text NOT NULL,
  `letter` longtext NOT NULL COMMENT 'the write, as JSON',
  PRIMARY KEY (`id`),
  KEY `by_cache` (`namespace`,`cache`)
) ENGINE=InnoDB AUTO_INCREMENT=5 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci ROW_FORMAT=DYNAMIC;
INSERT INTO freshet_dead_letters VALUES (1, 'default', 'article', '2027-01-07 21:07:54', 'the row no longer exists', '{"format":2}');
INSERT INTO freshet_dead_letters VALUES (2, '', '1', '2027-01-07 21:07:54', '', '{"format":1,"target":"articles(id)","key":["4"],"set":{"title":"éééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééé');
INSERT INTO freshet_dead_letters VALUES (3, '', '1', '2027-01-07 21:07:54', '', 'éééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééé"},"increment":{"views":"4"}}');
INSERT INTO freshet_dead_letters VALUES (4, 'default', 'article', '2027-01-07 21:07:54', 'the row no longer exists', '{"format":1,"target":"articles(id)","key":["3"],"set":{"title":"short"},"increment":{"views":"3"}}');
CREATE TABLE `freshet_ledger` (
  `log` varbinary(512) NOT NULL,
  `writer` binary(16) NOT NULL,
  `number` bigint unsigned NOT NULL COMMENT 'of the latest entry that was flushed',
  `position` bigint NOT NULL,
  `flushed_at` datetime NOT NULL COMMENT 'UTC',
  PRIMARY KEY (`log`,`writer`),
  KEY `by_age` (`log`,`flushed_at`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci ROW_FORMAT=DYNAMIC;
INSERT INTO freshet_ledger VALUES ('default:article', X'3c033fb61cd7497430bdeff443d02d9c', 1, 1799356077051412, '2027-01-07 21:07:57');
INSERT INTO freshet_ledger VALUES ('default:article', X'cdcb073e06f78facff6ee80801fb7c5d', 8, 1799356077052271, '2027-01-07 21:07:57');
INSERT INTO freshet_ledger VALUES ('default:article', X'dd8f0942861b22aca82af30d275b596b', 1, 1799356074018342, '2027-01-07 21:07:54');
CREATE TABLE `freshet_logs` (
  `log` varbinary(512) NOT NULL,
  `epoch` bigint NOT NULL DEFAULT '0' COMMENT 'changes when Redis loses the log',
  `position` bigint NOT NULL DEFAULT '0' COMMENT 'of the entry that was flushed last',
  `horizon` bigint NOT NULL DEFAULT '0' COMMENT 'the latest position that was pruned from freshet_ledger',
  PRIMARY KEY (`log`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci ROW_FORMAT=DYNAMIC;
INSERT INTO freshet_logs VALUES ('default:article', 1799356071764767, 1799356077052271, 0);
CREATE TABLE `freshet_migrations` (
  `id` bigint unsigned NOT NULL AUTO_INCREMENT,
  `version_id` bigint NOT NULL,
  `is_applied` tinyint(1) NOT NULL,
  `tstamp` datetime DEFAULT CURRENT_TIMESTAMP,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB AUTO_INCREMENT=3 DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
INSERT INTO freshet_migrations VALUES (1, 0, 1, '2027-01-07 21:07:51');
INSERT INTO freshet_migrations VALUES (2, 1, 1, '2027-01-07 21:07:51');
CREATE TABLE `posts` (
  `id` int NOT NULL,
  `user_id` int NOT NULL,
  `title` varchar(100) DEFAULT NULL,
  PRIMARY KEY (`id`),
  KEY `user_id` (`user_id`),
  CONSTRAINT `posts_ibfk_1` FOREIGN KEY (`user_id`) REFERENCES `users` (`id`) ON DELETE CASCADE
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
INSERT INTO posts VALUES (1, 1, 'edited');
INSERT INTO posts VALUES (2, 2, 'second');
CREATE TABLE `users` (
  `id` int NOT NULL,
  `email` varchar(100) NOT NULL,
  `name` varchar(100) DEFAULT NULL,
  `born` date DEFAULT NULL,
  `role` enum('member','admin') DEFAULT NULL,
  PRIMARY KEY (`id`),
  UNIQUE KEY `email` (`email`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
INSERT INTO users VALUES (1, 'ann@example.com', 'Ann', '1990-01-02', 'admin');
INSERT INTO users VALUES (2, 'bob@example.com', 'Robert', NULL, 'member');
INSERT INTO users VALUES (3, 'eve@example.com', 'Eve', NULL, NULL);
