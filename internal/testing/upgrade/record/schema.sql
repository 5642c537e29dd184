CREATE TABLE users (id INT PRIMARY KEY, email VARCHAR(100) NOT NULL UNIQUE, name VARCHAR(100), born DATE, role ENUM('member', 'admin'));
CREATE TABLE posts (id INT PRIMARY KEY, user_id INT NOT NULL, title VARCHAR(100), FOREIGN KEY (user_id) REFERENCES users (id) ON DELETE CASCADE);
CREATE TABLE articles (id INT PRIMARY KEY, title TEXT, views BIGINT NOT NULL DEFAULT 0);
INSERT INTO users VALUES (1, 'ann@example.com', 'Ann', '1990-01-02', 'admin'), (2, 'bob@example.com', 'Bob', NULL, 'member');
INSERT INTO posts VALUES (1, 1, 'first'), (2, 2, 'second');
INSERT INTO articles VALUES (1, 'one', 0), (2, 'two', 0), (3, 'three', 0), (4, 'four', 0);
