-- The registered tables' columns. `quoted` is always in quotes, as versions reserve other words.
field AS MATERIALIZED (
    SELECT t.id, t.role AS table_role, a.*, coalesce(d.base, a.atttypid) AS base,
           '"' || replace(a.attname, '"', '""') || '"' AS quoted,
           a.attnotnull AND NOT EXISTS (
               SELECT FROM pg_constraint c
                WHERE c.conrelid = t.oid AND c.contype = 'n' AND NOT c.convalidated
                  AND c.conkey = ARRAY[a.attnum]) AS never_null
      FROM registered t JOIN pg_attribute a ON a.attrelid = t.oid
      LEFT JOIN domain_base d ON d.oid = a.atttypid
     WHERE a.attnum > 0 AND NOT a.attisdropped
)
