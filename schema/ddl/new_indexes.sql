-- The indexes that a concurrent statement has made since the record $1, and whether each is valid.
-- Those of new tables, of constraints and of partitioned indexes are someone else's. So is any
-- that the record does not list, once it lists some as made. The invalid include one that a REINDEX
-- had replaced but not yet dropped.
SELECT i.indexrelid::regclass::text, i.indisvalid, i.indexrelid
  FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
 WHERE CASE WHEN $1::jsonb ? 'made' THEN $1::jsonb -> 'made' @> to_jsonb(c.oid::int8)
            ELSE $1::jsonb -> 'known' @> to_jsonb(i.indrelid::int8)
                 AND (NOT $1::jsonb -> 'known' @> to_jsonb(c.oid::int8)
                      OR (NOT i.indisvalid AND c.relname ~ '_ccold\d*$'))
                 AND NOT c.relispartition AND c.relpersistence <> 't'
                 AND NOT EXISTS (SELECT FROM pg_constraint WHERE conindid = c.oid) END
