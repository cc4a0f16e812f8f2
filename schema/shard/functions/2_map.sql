-- The cluster's map, spelt out as views that everyone may read.

-- Unless told, the planner expects hundreds of rows there, and then spends a fifth of a second on
-- compiling a query of the ring, while a redirected statement waits.
CREATE OR REPLACE VIEW shardring.own AS SELECT * FROM shardring.cluster LIMIT 1;
CALL shardring.seal('shardring.own', 'PUBLIC');

CREATE OR REPLACE VIEW shardring.map AS
SELECT id AS cluster, shard, m.*
  FROM shardring.own,
       jsonb_to_record(map) AS m(epoch int8, revision int8, placement text, vnodes int);
CALL shardring.seal('shardring.map', 'PUBLIC');

CREATE OR REPLACE VIEW shardring.shards AS
SELECT (n - 1)::int AS position, name, address, weight, replicas
  FROM shardring.own,
       ROWS FROM (jsonb_to_recordset(map -> 'shards')
                  AS (name text, address text, weight float8, replicas text[]))
       WITH ORDINALITY AS s(name, address, weight, replicas, n);
CALL shardring.seal('shardring.shards', 'PUBLIC');

-- A key belongs to the first virtual node at or after its token. The last is at 4294967295.
CREATE OR REPLACE VIEW shardring.vnodes AS
SELECT (vnode ->> 0)::int8 AS token, (vnode ->> 1)::int AS position
  FROM shardring.own, jsonb_array_elements(map -> 'ring') AS vnode;
CALL shardring.seal('shardring.vnodes', 'PUBLIC');

-- All that a router needs, in one snapshot.
CREATE OR REPLACE VIEW shardring.ring AS
SELECT m.epoch, v.token, s.name AS shard, s.address
  FROM shardring.map m, shardring.vnodes v JOIN shardring.shards s USING (position);
CALL shardring.seal('shardring.ring', 'PUBLIC');

-- The same by shard, for fan-outs and for picking a shard's rows.
CREATE OR REPLACE VIEW shardring.ranges AS
SELECT epoch, shard, address, range_agg(tokens) AS tokens
  FROM (SELECT *, int8range(lag(token, 1, -1::int8) OVER (ORDER BY token), token, '(]') AS tokens
          FROM shardring.ring) AS ring
 GROUP BY epoch, shard, address;
CALL shardring.seal('shardring.ranges', 'PUBLIC');

CREATE OR REPLACE VIEW shardring.tables AS
SELECT t.*
  FROM shardring.own,
       jsonb_to_recordset(map -> 'tables')
       AS t(id int, name text, role text, key_column text, key_kind text);
CALL shardring.seal('shardring.tables', 'PUBLIC');

CREATE OR REPLACE VIEW shardring.pins AS
SELECT p.*
  FROM shardring.own,
       jsonb_to_recordset(map -> 'pins') AS p(token int8, key text, key_kind text, shard text);
CALL shardring.seal('shardring.pins', 'PUBLIC');
