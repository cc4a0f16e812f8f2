-- The application of test_schemas.c. Each table with a column k is sharded by it.

CREATE SCHEMA sales;
CREATE SCHEMA "odd ""%s"" schema";
CREATE SCHEMA ext;
CREATE SCHEMA by_shard;
CREATE EXTENSION citext SCHEMA ext;
CREATE EXTENSION ltree SCHEMA ext;
CREATE EXTENSION hstore;
CREATE EXTENSION pg_trgm;

-- Types

CREATE TYPE mood AS ENUM ('sad', 'fine', 'glad');
CREATE DOMAIN cheer AS mood CHECK (VALUE <> 'sad');
CREATE DOMAIN scores AS int[] CHECK (cardinality(VALUE) < 4);
CREATE DOMAIN code AS varchar(5) NOT NULL;
CREATE DOMAIN small AS int;
CREATE DOMAIN sales.id AS int8 CHECK (VALUE > 0);
CREATE DOMAIN badge AS int8 NOT NULL;
CREATE TYPE pair AS (mood mood, f float8);
CREATE TYPE span AS RANGE (subtype = float8);
CREATE COLLATION any_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false);

-- Tables

CREATE TABLE products (sku int PRIMARY KEY, name text, label code);
CREATE TABLE customers (k int8 PRIMARY KEY, gone int, name text, mood mood, extra json,
                        twice int8 GENERATED ALWAYS AS (k * 2) STORED);
ALTER TABLE customers DROP gone;
CREATE TABLE sales.orders (k sales.id NOT NULL, n int, sku int, price numeric(8, 2),
                           PRIMARY KEY (k, n));
CREATE TABLE typed (k int8 PRIMARY KEY, cheer cheer, scores scores, code code, small small,
                    pair pair, moods mood[], span span, spans span_multirange, product products,
                    word text COLLATE "en-x-icu", loose text COLLATE any_case, mail ext.citext,
                    path ext.ltree, tags hstore, source regclass);
CREATE TABLE events (k int8 NOT NULL, year int) PARTITION BY RANGE (year);
CREATE TABLE events_old PARTITION OF events FOR VALUES FROM (0) TO (2020);
CREATE TABLE events_new PARTITION OF events DEFAULT;
CREATE TABLE users (k text PRIMARY KEY);
CREATE TABLE journal (line text);
CREATE TABLE empty ();

CREATE TABLE "odd ""%s"" schema"."it's ""%I"" \ $$" (k int8 PRIMARY KEY, "select" int, "%s" text,
                                                     "a
b" int, "system_user" int);
CREATE TABLE "two
lines" (k int8 PRIMARY KEY);
CREATE TABLE "two lines" (k int8 PRIMARY KEY, other int);
CREATE TABLE sales."ééééééééééééééééééééééééééééééé1" (k int8 PRIMARY KEY);
CREATE TABLE sales."ééééééééééééééééééééééééééééééé2" (k int8 PRIMARY KEY);
CREATE TABLE "x; Type: VIEW; Schema: y" (k int8 PRIMARY KEY);
CREATE TABLE by_shard (k int8 PRIMARY KEY, _shard text);
CREATE TABLE probe (k badge PRIMARY KEY);
CREATE TABLE by_shard.probe (k int8 PRIMARY KEY, mine text);
CREATE TABLE clash (k int8 PRIMARY KEY, shardring_tokens text);

INSERT INTO products SELECT i, 'product ' || i, 'p' || i FROM generate_series(0, 4) i;
INSERT INTO customers SELECT k, 'name ' || k % 7, (enum_range(NULL::mood))[k % 4], '{}'
  FROM generate_series(1, 24) k;
INSERT INTO sales.orders SELECT k, n, (k + n) % 4, k * n / 3.0
  FROM generate_series(1, 20) k, generate_series(1, 3) n;
INSERT INTO typed
SELECT k, (enum_range('fine'::mood, NULL))[k % 3], ARRAY[k, NULL], 'c' || k, k,
       CASE k WHEN 1 THEN NULL WHEN 2 THEN (NULL, NULL)::pair ELSE ('sad', k / 7.0)::pair END,
       '{glad,NULL}', span(k / 7.0, k), span_multirange(span(0, k)),
       (SELECT p FROM products p WHERE sku = k), w, w, w, ('top.' || w)::ext.ltree, hstore(w, NULL),
       (ARRAY['customers', 'sales.orders'])[k % 2 + 1]::regclass
  FROM generate_series(1, 12) k, concat((ARRAY['a', 'B', 'A', 'b'])[k % 4 + 1]) w;
ALTER DOMAIN small ADD CHECK (VALUE < 5) NOT VALID;
INSERT INTO events SELECT k, 2010 + k FROM generate_series(1, 20) k;
INSERT INTO "odd ""%s"" schema"."it's ""%I"" \ $$" SELECT k, k, '%', k, k FROM events;
INSERT INTO "two
lines" SELECT k FROM events;
INSERT INTO "two lines" SELECT k, -k FROM events;
INSERT INTO sales."ééééééééééééééééééééééééééééééé2" SELECT k FROM events;
INSERT INTO "x; Type: VIEW; Schema: y" SELECT k FROM events;
INSERT INTO by_shard SELECT k, 'mine' FROM events;
INSERT INTO users SELECT chr(i) FROM generate_series(65, 122) i;
INSERT INTO probe SELECT k FROM events;
INSERT INTO by_shard.probe SELECT -k, 'mine' FROM events;

-- Functions and the like

CREATE FUNCTION probe(int) RETURNS int8 RETURN (SELECT count(*) + $1 FROM probe);
CREATE FUNCTION shown(int8) RETURNS text RETURN 'number';
CREATE FUNCTION shown(badge) RETURNS text RETURN 'badge';
CREATE FUNCTION by_shard() RETURNS SETOF by_shard LANGUAGE sql AS 'TABLE public.by_shard';
CREATE FUNCTION customers_in(mood) RETURNS SETOF customers LANGUAGE plpgsql STABLE
    AS 'BEGIN RETURN QUERY SELECT * FROM customers WHERE mood = $1; END';
CREATE FUNCTION spent(c customers) RETURNS numeric STABLE
    BEGIN ATOMIC SELECT sum(price) FROM sales.orders WHERE k = c.k; END;
CREATE FUNCTION buyers() RETURNS TABLE (name text, orders int8) STABLE
    BEGIN ATOMIC SELECT c.name, count(*) FROM customers c JOIN sales.orders USING (k) GROUP BY c.k;
    END;
CREATE FUNCTION times(numeric, numeric) RETURNS numeric IMMUTABLE STRICT RETURN $1 * $2;
CREATE AGGREGATE product(numeric) (sfunc = times, stype = numeric);
CREATE OPERATOR ** (function = times, leftarg = numeric, rightarg = numeric);
CREATE FUNCTION rank_of(mood) RETURNS int IMMUTABLE RETURN CASE $1 WHEN 'sad' THEN 0 ELSE 1 END;
CREATE CAST (mood AS int) WITH FUNCTION rank_of;
CREATE TEXT SEARCH DICTIONARY stems (template = snowball, language = german);
CREATE TEXT SEARCH CONFIGURATION words (COPY = simple);
ALTER TEXT SEARCH CONFIGURATION words ALTER MAPPING FOR asciiword WITH stems;
CREATE FUNCTION add_tag(text, int) RETURNS text STABLE
    RETURN $1 || current_setting('app.tag', true);
CREATE AGGREGATE tags(int) (sfunc = add_tag, stype = text, initcond = '');
CREATE SEQUENCE tickets MAXVALUE 9007199254740990;
CREATE FUNCTION ticket(int8) RETURNS int8 RETURN 0;
CREATE FUNCTION ticket(int) RETURNS int8 RETURN nextval('tickets');
CREATE FUNCTION kind() RETURNS "char" LANGUAGE sql
    AS $$ SELECT relkind FROM pg_class WHERE relname = 'customers' $$;
CREATE FUNCTION keys() RETURNS int8 LANGUAGE plpgsql AS $$ DECLARE n int8; BEGIN
    EXECUTE 'SELECT count(*) FROM information_schema.key_column_usage' INTO n; RETURN n; END $$;
CREATE FUNCTION is_monitor() RETURNS bool RETURN pg_has_role('pg_monitor', 'USAGE');
CREATE FUNCTION kind_or_none() RETURNS "char" LANGUAGE plpgsql
    AS $$ BEGIN RETURN kind(); EXCEPTION WHEN OTHERS THEN RETURN NULL; END $$;
CREATE PROCEDURE measure(OUT size int8) LANGUAGE sql AS $$ SELECT pg_table_size('customers') $$;
CREATE FUNCTION none_counted() RETURNS int8 LANGUAGE sql AS 'SELECT count(*) FROM ONLY events';
CREATE FUNCTION harmless(pg_name text) RETURNS text LANGUAGE sql AS $$ -- no pg_class
    SELECT pg_name || 'pg_class' || count(*) AS columns FROM pg_timezone_abbrevs WHERE false $$;

-- Views

CREATE VIEW ranking AS SELECT k, sum(price) FROM sales.orders GROUP BY k ORDER BY 2 DESC;
CREATE VIEW catalogue AS SELECT name FROM products ORDER BY sku DESC;
CREATE VIEW labels AS SELECT b.label FROM products a LEFT JOIN products b ON b.sku = a.sku + 3;
CREATE VIEW system_names AS SELECT sku AS xmin, name AS shardring_shard FROM products;
CREATE VIEW no_columns AS SELECT FROM products;
CREATE VIEW tagged AS SELECT tags(sku) FROM products;
CREATE VIEW local_rows AS
    SELECT ('2024-01-01 02:00Z'::timestamptz, sku) < ('2024-01-01'::date, 0) AS is_early
      FROM products;
CREATE VIEW old_events AS SELECT * FROM events_old;
CREATE VIEW no_events AS SELECT * FROM ONLY events;
CREATE VIEW only_customers AS SELECT k FROM ONLY customers;
CREATE VIEW same_mail AS SELECT k FROM typed WHERE mail IS NOT DISTINCT FROM 'a';
CREATE VIEW glad AS SELECT k, name FROM customers WHERE mood = 'glad' WITH CHECK OPTION;
CREATE VIEW barrier WITH (security_barrier) AS SELECT k FROM customers WHERE spent(customers) > 9;
CREATE RECURSIVE VIEW chain(k) AS
    SELECT 1::int8 UNION ALL SELECT twice FROM customers JOIN chain USING (k);
CREATE VIEW over_journal AS SELECT count(*) FROM journal, customers;
CREATE VIEW sizes AS SELECT pg_relation_size('customers');
CREATE VIEW kinds AS SELECT relkind FROM pg_class WHERE relname = 'customers';
CREATE VIEW last_ticket AS SELECT last_value FROM tickets;

CREATE VIEW looped AS SELECT k, price, ''::text COLLATE "C" AS note FROM sales.orders;
CREATE FUNCTION doubled(looped) RETURNS numeric RETURN $1.price * 2;
CREATE OR REPLACE VIEW looped AS
    SELECT k, price, doubled((k, price, '')::looped)::text COLLATE "C" AS note FROM sales.orders;

CREATE VIEW grouped AS
    SELECT c.k, c.name, c.mood, 'GROUP BY ' AS words, sum(price),
           (SELECT count(*) FROM (SELECT FROM events WHERE k = -c.k GROUP BY ROLLUP (year)) e),
           (SELECT c.twice)
      FROM customers c LEFT JOIN sales.orders USING (k) GROUP BY c.k;
CREATE VIEW grouped_twice AS
    SELECT name, count(*) FROM (SELECT p.name, to_jsonb(p), o.k
                                  FROM products p JOIN sales.orders o USING (sku)
                                 GROUP BY DISTINCT p.sku, ROLLUP (o.k)) AS sold
     GROUP BY name;
CREATE VIEW grouped_json AS SELECT k, extra, count(*) FROM customers GROUP BY k;

CREATE MATERIALIZED VIEW stored AS SELECT count(*) AS customers FROM products;
CREATE MATERIALIZED VIEW unfilled AS SELECT * FROM products WITH NO DATA;
CREATE MATERIALIZED VIEW totals AS SELECT count(*) FROM ranking;
CREATE VIEW over_totals AS TABLE totals;

COMMENT ON TABLE customers IS 'who''s buying';
COMMENT ON COLUMN customers.name IS 'in full';
COMMENT ON MATERIALIZED VIEW stored IS 'of last night';
COMMENT ON FUNCTION spent IS 'in all';
COMMENT ON CONSTRAINT customers_pkey ON customers IS 'the key';
