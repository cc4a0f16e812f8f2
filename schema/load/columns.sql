-- The columns of table $1, as migrations/load/columns.c lists them.
WITH RECURSIVE never_null(type) AS (
    SELECT oid FROM pg_type WHERE typnotnull
    UNION ALL
    SELECT t.oid FROM pg_type t JOIN never_null n ON n.type = t.typbasetype
)
SELECT a.attname, quote_ident(a.attname), a.attgenerated <> '', c.relname,
       a.attnotnull OR t.oid IN (TABLE never_null),
       t.typcategory IN ('B', 'D', 'I', 'N', 'R', 'T') OR 'uuid'::regtype IN (t.oid, t.typbasetype)
  FROM pg_class c
  JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
  JOIN pg_type t ON t.oid = a.atttypid
 WHERE c.oid = $1::regclass
 ORDER BY a.attnum
