-- The tables that are new since the survey $1, partitions aside.
SELECT coalesce(json_agg(oid::regclass::text ORDER BY oid), '[]') FROM pg_class
 WHERE relkind IN ('r', 'p') AND NOT relispartition AND relpersistence <> 't'
   AND NOT $1::jsonb -> 'relations' ? oid::text
