-- The table that $1 names, the table of which it is a partition, the column that $2 names, that
-- column's kind of key, and whether the table is the system's or shardring's own.
-- $3 is the search path.
--
-- to_regclass would raise an error at a malformed name, or at a schema that we may not use.
WITH RECURSIVE spelled AS (
    SELECT CASE WHEN regexp_replace($1, '("[^"]+")+|([A-Za-z_]|[^\x01-\x7f])([\w$]|[^\x01-\x7f])*',
                                    'x', 'g') IN ('x', 'x.x')
                THEN parse_ident($1)::name[] END AS parts
),
named AS (
    SELECT c.oid, c.relname, n.nspname
      FROM spelled, pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
     WHERE c.relname = parts[cardinality(parts)]
       AND CASE cardinality(parts) WHEN 1 THEN n.nspname = ANY ($3::name[])
                                   ELSE n.nspname = parts[1] END
     ORDER BY array_position($3::name[], n.nspname) LIMIT 1
),
key AS (
    SELECT a.attname, a.atttypid FROM named t JOIN pg_attribute a ON a.attrelid = t.oid
     WHERE a.attnum > 0
       AND ($2 IN (a.attname::text, '"' || replace(a.attname, '"', '""') || '"')
            OR lower($2) = a.attname)
     ORDER BY lower($2) = a.attname DESC LIMIT 1
),
type(oid) AS (
    SELECT atttypid FROM key
    UNION
    SELECT y.typbasetype FROM type JOIN pg_type y USING (oid) WHERE y.typtype = 'd'
)
SELECT format('%I.%I', nspname, relname),
       (pg_identify_object('pg_class'::regclass,
                           coalesce(pg_partition_root(oid), oid), 0)).identity,
       coalesce((SELECT attname::text FROM key), $2),
       (SELECT max(CASE WHEN oid IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype) THEN 'int'
                        WHEN oid IN ('text'::regtype, 'varchar'::regtype) THEN 'text'
                        WHEN oid = 'uuid'::regtype THEN 'uuid' END) FROM type),
       nspname ~ '^(pg_|information_schema$|shardring$)'
  FROM named;
