-- The table that $1 names, the table of which it is a partition, the column that $2 names, that
-- column's kind of key, and whether the table is the system's or shardring's own.
WITH RECURSIVE named AS (
    SELECT c.oid, c.relname, n.nspname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
     WHERE c.oid = to_regclass($1)
),
key AS (
    SELECT a.attname, a.atttypid FROM named t JOIN pg_attribute a ON a.attrelid = t.oid
     WHERE a.attnum > 0 AND $2 IN (a.attname::text, quote_ident(a.attname), '"' || a.attname || '"')
        OR a.attnum > 0 AND lower($2) = a.attname
     ORDER BY lower($2) = a.attname DESC LIMIT 1
),
type(oid) AS (
    SELECT atttypid FROM key
    UNION
    SELECT y.typbasetype FROM type JOIN pg_type y USING (oid) WHERE y.typtype = 'd'
)
SELECT format('%I.%I', nspname, relname),
       (pg_identify_object('pg_class'::regclass, coalesce(pg_partition_root(oid), oid), 0)).identity,
       coalesce((SELECT attname::text FROM key), $2),
       (SELECT max(CASE WHEN oid IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype) THEN 'int'
                        WHEN oid IN ('text'::regtype, 'varchar'::regtype) THEN 'text'
                        WHEN oid = 'uuid'::regtype THEN 'uuid' END) FROM type),
       nspname ~ '^(pg_|information_schema$|shardring$)'
  FROM named;
