-- Sharded tables whose name or key column has been renamed, found through their guards. It looks
-- things up and joins nothing, since the statistics may not know yet that there are many guards.
SELECT t.id, g.tgrelid::regclass::text, key.name
  FROM registered t,
       LATERAL (SELECT * FROM pg_trigger WHERE tgrelid = t.oid
                UNION ALL
                SELECT * FROM pg_trigger WHERE t.oid IS NULL AND t.role = 'sharded') AS g,
       LATERAL (SELECT (SELECT attname FROM pg_attribute
                         WHERE attrelid = g.tgrelid AND attnum = d.refobjsubid)
                  FROM pg_depend d
                 WHERE d.classid = 'pg_trigger'::regclass AND d.objid = g.oid AND d.refobjsubid > 0
                 LIMIT 1) AS key(name)
 WHERE g.tgname = 'shardring_insert' AND g.tgparentid = 0
   AND g.tgfoid = to_regproc('shardring.note_' || t.id)
   AND (t.oid IS NULL OR key.name <> t.key_column)
