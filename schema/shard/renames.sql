-- Sharded tables whose name or key column has been renamed, found through their guards.
SELECT t.id, c.oid::regclass::text, a.attname
  FROM registered t
  JOIN pg_proc f ON f.proname = ('note_' || t.id)::name
                AND f.pronamespace = 'shardring'::regnamespace
  JOIN pg_trigger g ON g.tgfoid = f.oid AND g.tgname = 'shardring_insert' AND g.tgparentid = 0
  JOIN pg_class c ON c.oid = g.tgrelid AND c.oid = coalesce(t.oid, c.oid)
  JOIN pg_depend d ON d.classid = 'pg_trigger'::regclass AND d.objid = g.oid
                  AND d.refobjid = c.oid AND d.refobjsubid > 0
  JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = d.refobjsubid
 WHERE t.oid IS NULL OR a.attname <> t.key_column
