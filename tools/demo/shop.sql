-- The demo's database: a shop with :customers customers, and ten orders for each.

CREATE TABLE products (
    id    serial PRIMARY KEY,
    name  text NOT NULL,
    price numeric NOT NULL
);

CREATE TABLE customers (
    customer_id bigint PRIMARY KEY,
    name        text NOT NULL
);

CREATE TABLE orders (
    id          bigserial,
    customer_id bigint NOT NULL,
    product_id  int NOT NULL,
    placed_at   timestamptz NOT NULL DEFAULT now()
);

INSERT INTO products (name, price) SELECT 'product ' || i, i * 0.99 FROM generate_series(1, 100) i;
INSERT INTO customers SELECT i, 'customer ' || i FROM generate_series(1, :customers) i;
INSERT INTO orders (customer_id, product_id)
SELECT 1 + i % :customers, 1 + i % 97 FROM generate_series(1, 10 * :customers) i;

-- Quicker after the rows than before them.
ALTER TABLE orders ADD PRIMARY KEY (customer_id, id),
                   ADD FOREIGN KEY (customer_id) REFERENCES customers,
                   ADD FOREIGN KEY (product_id) REFERENCES products;
ANALYZE;
