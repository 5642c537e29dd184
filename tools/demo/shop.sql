-- The demo's shop.
CREATE DATABASE IF NOT EXISTS shop;
USE shop;

CREATE TABLE brands (
  id   INT PRIMARY KEY,
  name VARCHAR(100) NOT NULL
);

CREATE TABLE products (
  id       INT PRIMARY KEY,
  brand_id INT NOT NULL,
  name     VARCHAR(100) NOT NULL,
  price    DECIMAL(8, 2) NOT NULL,
  stock    INT NOT NULL,
  sold     INT NOT NULL,
  views    BIGINT NOT NULL DEFAULT 0,
  KEY (brand_id)
);

CREATE TABLE reviews (
  id         INT AUTO_INCREMENT PRIMARY KEY,
  product_id INT NOT NULL,
  body       VARCHAR(500) NOT NULL,
  KEY (product_id)
);

INSERT INTO brands VALUES (1, 'Alder'), (2, 'Brook');

INSERT INTO products (id, brand_id, name, price, stock, sold) VALUES
  (1, 1, 'Kettle', 39.00, 12, 310),
  (2, 1, 'Teapot', 24.50, 30, 120),
  (3, 2, 'Mug',     8.00, 75, 270);

INSERT INTO reviews (product_id, body) VALUES (1, 'Boils fast'), (1, 'A bit loud'), (3, 'Holds tea');
