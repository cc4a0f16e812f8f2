-- The materialized views that have been given their rows.
SELECT ARRAY(SELECT oid::regclass::text FROM pg_class WHERE relkind = 'm' AND relispopulated);
