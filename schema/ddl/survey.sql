-- All that a schema change is judged by, as one document, taken before it and after it. Any change
-- to a catalog row gives it a new xmin.
--
-- The other columns are fingerprints of what unguarded.sql, references.sql, sequences.sql and
-- created.sql compare. While its fingerprint stays the same, such a query has nothing to find.
WITH surveyed AS (
    SELECT p.id, p.role, p.root, p.oid, c.relkind, c.relnatts, c.relfilenode,
           (SELECT string_agg(g.oid || ':' || g.xmin, ',' ORDER BY g.oid) FROM pg_trigger g
             WHERE g.tgrelid = p.oid AND g.tgname LIKE 'shardring\_%') AS guards,
           (SELECT md5(string_agg(a.xmin::text, ',' ORDER BY a.attnum)) FROM pg_attribute a
             WHERE a.attrelid = p.oid AND a.attnum > 0) AS columns
      FROM part p JOIN pg_class c ON c.oid = p.oid
)
SELECT jsonb_build_object(
           'tables', (SELECT coalesce(jsonb_agg(t), '[]')
                        FROM (SELECT id, oid, key_number FROM registered) AS t),
           'parts', (SELECT coalesce(jsonb_agg(s), '[]') FROM surveyed s),
           'written', (SELECT coalesce(sum(pg_stat_get_xact_tuples_inserted(oid)
                                           + pg_stat_get_xact_tuples_updated(oid)), 0)
                         FROM part WHERE role = 'sharded'),
           'sequences', sequences, 'relations', relations),
       (SELECT md5(string_agg((id, oid, relkind, guards)::text, '' ORDER BY oid)) FROM surveyed),
       (SELECT md5(string_agg(s::text, '' ORDER BY oid)) FROM surveyed s WHERE role = 'reference'),
       md5(sequences::text), md5(relations::text)
  FROM (SELECT coalesce(jsonb_object_agg(seqrelid, ARRAY[seqmin, seqmax]), '{}')
          FROM pg_sequence) AS q(sequences),
       (SELECT coalesce(jsonb_object_agg(oid, true), '{}')
          FROM pg_class WHERE relkind IN ('r', 'p')) AS r(relations)
