-- The tables in which this shard keeps rows that were set aside, and what each holds.
SELECT oid::regclass, obj_description(oid, 'pg_class') FROM pg_class
 WHERE relnamespace = 'shardring'::regnamespace AND relkind = 'r' AND relname LIKE 'salvage\_%'
 ORDER BY relname;
