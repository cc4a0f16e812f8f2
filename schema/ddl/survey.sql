-- All that a schema change is judged by, as one document, taken before it and after it. Any change
-- to a catalog row gives it a new xmin.
SELECT jsonb_build_object(
    'tables', (SELECT coalesce(jsonb_agg(t), '[]')
                 FROM (SELECT id, oid, key_number FROM registered) AS t),
    'parts', (SELECT coalesce(jsonb_agg(t), '[]') FROM (
        SELECT p.id, p.role, p.root, p.oid, c.relkind, c.relnatts, c.relfilenode,
               (SELECT string_agg(g.oid || ':' || g.xmin, ',' ORDER BY g.oid) FROM pg_trigger g
                 WHERE g.tgrelid = p.oid AND g.tgname LIKE 'shardring\_%') AS guards,
               (SELECT md5(string_agg(a.xmin::text, ',' ORDER BY a.attnum)) FROM pg_attribute a
                 WHERE a.attrelid = p.oid AND a.attnum > 0) AS columns
          FROM part p JOIN pg_class c ON c.oid = p.oid) AS t),
    'written', (SELECT coalesce(sum(pg_stat_get_xact_tuples_inserted(oid)
                                    + pg_stat_get_xact_tuples_updated(oid)), 0)
                  FROM part WHERE role = 'sharded'),
    'sequences', (SELECT coalesce(jsonb_object_agg(seqrelid, ARRAY[seqmin, seqmax]), '{}')
                    FROM pg_sequence),
    'relations', (SELECT coalesce(jsonb_object_agg(oid, true), '{}')
                    FROM pg_class WHERE relkind IN ('r', 'p')))
