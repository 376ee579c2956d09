-- The catalogue and its order history. The seed makes every copy alike.

CREATE TABLE categories (id int PRIMARY KEY, name text NOT NULL);

CREATE TABLE products (
    id          int PRIMARY KEY,
    category_id int NOT NULL REFERENCES categories,
    name        text NOT NULL,
    price_cents int NOT NULL
);

CREATE TABLE order_lines (order_id int NOT NULL, product_id int NOT NULL, quantity int NOT NULL);

SELECT setseed(0.5);

INSERT INTO categories SELECT n, 'Category ' || n FROM generate_series(1, 50) n;

INSERT INTO products
SELECT n, 1 + (n - 1) % 50, 'Product ' || n, 100 + floor(random() * 9900)
FROM generate_series(1, 2000) n;

INSERT INTO order_lines
SELECT n / 4, 1 + floor(random() * 2000), 1 + floor(random() * 3)
FROM generate_series(0, 799999) n;

-- Both joins run on indexes alone: what they cost is not the fault of a missing one.
CREATE INDEX ON products (category_id);
CREATE INDEX ON order_lines (product_id) INCLUDE (order_id, quantity);
CREATE INDEX ON order_lines (order_id) INCLUDE (product_id);

VACUUM ANALYZE;
