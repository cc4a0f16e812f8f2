-- The shardring schema, format 1: what a shard knows of its cluster.
--
-- Everyone may read these tables and call the guard. Only the schema's owner, the operator, may change
-- anything. Every table has a replica identity, for the sake of FOR ALL TABLES publications.

CREATE SCHEMA shardring;
GRANT USAGE ON SCHEMA shardring TO PUBLIC;

-- One row. The views below spell out its map.
CREATE TABLE shardring.cluster (
    id     uuid PRIMARY KEY,
    format int NOT NULL,
    shard  text NOT NULL,
    map    jsonb NOT NULL
);

-- Unless told, the planner expects hundreds of rows there, and then spends a fifth of a second on
-- compiling a query of the ring, while a redirected statement waits.
CREATE VIEW shardring.own AS SELECT * FROM shardring.cluster LIMIT 1;

CREATE VIEW shardring.map AS
SELECT id AS cluster, shard, m.*
  FROM shardring.own,
       jsonb_to_record(map) AS m(epoch int8, revision int8, placement text, vnodes int);

CREATE VIEW shardring.shards AS
SELECT (n - 1)::int AS position, name, address, weight, replicas
  FROM shardring.own,
       ROWS FROM (jsonb_to_recordset(map -> 'shards')
                  AS (name text, address text, weight float8, replicas text[]))
       WITH ORDINALITY AS s(name, address, weight, replicas, n);

-- A key belongs to the first virtual node at or after its token. The last is at 4294967295.
CREATE VIEW shardring.vnodes AS
SELECT (vnode ->> 0)::int8 AS token, (vnode ->> 1)::int AS position
  FROM shardring.own, jsonb_array_elements(map -> 'ring') AS vnode;

-- All that a router needs, in one snapshot.
CREATE VIEW shardring.ring AS
SELECT m.epoch, v.token, s.name AS shard, s.address
  FROM shardring.map m, shardring.vnodes v JOIN shardring.shards s USING (position);

-- The same by shard, for fan-outs and for picking a shard's rows.
CREATE VIEW shardring.ranges AS
SELECT epoch, shard, address, range_agg(tokens) AS tokens
  FROM (SELECT *, int8range(lag(token, 1, -1::int8) OVER (ORDER BY token), token, '(]') AS tokens
          FROM shardring.ring) AS ring
 GROUP BY epoch, shard, address;

CREATE VIEW shardring.tables AS
SELECT t.*
  FROM shardring.own,
       jsonb_to_recordset(map -> 'tables')
       AS t(id int, name text, role text, key_column text, key_kind text);

CREATE VIEW shardring.pins AS
SELECT p.*
  FROM shardring.own,
       jsonb_to_recordset(map -> 'pins') AS p(token int8, key text, key_kind text, shard text);

-- Tokens of which this shard may hold rows that another shard serves.
CREATE TABLE shardring.strays (
    move   text PRIMARY KEY,
    tokens int8multirange NOT NULL
);

-- Empty. Transactions on leaving keys share a lock on it, and the cutover takes it alone.
CREATE TABLE shardring.turnstile ();

-- The journal: every change, and the plan of the one that is open.
CREATE TABLE shardring.changes (
    id    int8 PRIMARY KEY,
    entry jsonb NOT NULL,
    plan  jsonb
);

-- A move into this shard. Each of its transactions here starts by updating this row.
CREATE TABLE shardring.arrivals (
    move  text PRIMARY KEY,
    fence text NOT NULL, -- of the mover that may write
    mark  text NOT NULL  -- names the source's logs
);

-- The tables of such a move as they were when it began, and how far each has been copied.
CREATE TABLE shardring.copies (
    move         text REFERENCES shardring.arrivals,
    relation     text,
    table_id     int NOT NULL,
    source_print text NOT NULL,
    target_print text NOT NULL,
    next_block   int8, -- NULL until the target has been emptied
    end_block    int8 NOT NULL,
    rows         int8 NOT NULL DEFAULT 0,
    PRIMARY KEY (move, relation)
);

-- Ranges of ids: those that this shard gave to others, and those that it was given.
CREATE TABLE shardring.id_grants (
    change   int8,
    sequence text,
    shard    text,
    first    int8 NOT NULL,
    last     int8 NOT NULL,
    PRIMARY KEY (change, sequence, shard)
);

-- Shards that have been given the reference tables. One that is joining gets no writes until then.
CREATE TABLE shardring.followers (shard text PRIMARY KEY);

-- Leaves a table to its owner and one reader, whatever default privileges have handed out.
CREATE PROCEDURE shardring.seal(relation regclass, reader text)
LANGUAGE plpgsql SET search_path = pg_catalog AS $$
BEGIN
    EXECUTE (SELECT format('REVOKE ALL ON %s FROM PUBLIC%s; GRANT SELECT ON %1$s TO %3$s', relation,
                           string_agg(', ' || a.grantee::regrole::text, ''), reader)
               FROM pg_class c, aclexplode(c.relacl) a
              WHERE c.oid = relation AND a.grantee NOT IN (0, c.relowner));
END $$;

DO $$
DECLARE
    relation regclass;
BEGIN
    FOR relation IN SELECT oid FROM pg_class
                     WHERE relnamespace = 'shardring'::regnamespace AND relkind IN ('r', 'v') LOOP
        CALL shardring.seal(relation, 'PUBLIC');
    END LOOP;
END $$;
