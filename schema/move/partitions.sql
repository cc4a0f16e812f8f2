-- The partitions of the sharded tables, each with a fingerprint of all that would let a write
-- escape the log or spoil a copy: a swap, a rewrite or TRUNCATE, a change of columns, a trigger
-- that was off for a moment. Any change to a row of the system catalog gives it a new xmin.
SELECT p.oid::regclass::text COLLATE "C" AS name, p.id,
       concat_ws('/', p.oid, c.relfilenode, p.root, guards.versions,
                 (SELECT md5(string_agg(a.xmin::text, ',' ORDER BY a.attnum))
                    FROM pg_attribute a WHERE a.attrelid = p.oid AND a.attnum > 0)),
       guards.count = 3
  FROM part p JOIN pg_class c ON c.oid = p.oid AND c.relkind <> 'p',
       LATERAL (SELECT string_agg(g.oid || ':' || g.xmin, ',' ORDER BY g.oid) AS versions,
                       count(*) FILTER (WHERE g.tgenabled = 'A')
                  FROM pg_trigger g
                 WHERE g.tgrelid = p.oid
                   AND g.tgname IN ('shardring_insert', 'shardring_update', 'shardring_delete')
               ) AS guards
 WHERE p.role = 'sharded'
 ORDER BY name
