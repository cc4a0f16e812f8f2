-- The gateway benchmark's database: 20,000 customers with 50 orders each. No two orders cost the same.

CREATE TABLE customers (customer_id bigint PRIMARY KEY, name text NOT NULL);
CREATE TABLE orders (
    customer_id bigint NOT NULL,
    id          bigint NOT NULL,
    cents       int NOT NULL,
    status      text NOT NULL,
    placed_at   timestamptz NOT NULL
);

INSERT INTO customers SELECT i, 'customer ' || i FROM generate_series(1, 20000) i;
INSERT INTO orders
SELECT 1 + i % 20000, i, i * 7919 % 1000003, ('{new,paid,sent}'::text[])[1 + i % 3],
       timestamptz '2020-01-01 UTC' + i * interval '1 minute'
  FROM generate_series(1::bigint, 1000000) i;

ALTER TABLE orders ADD PRIMARY KEY (customer_id, id);
