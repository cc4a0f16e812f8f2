-- All that may hold rows which no move takes from this shard; those of the tokens $2 will move.
-- Each has its name, whether it is a reference table, a query for a hash of each row, the same for
-- only the rows that would stay, and what to do about those. A provider's schema is no
-- exception, as nothing tells it from another team's.
WITH holder(oid, name, role, condition) AS (
    SELECT c.oid, CASE c.relkind WHEN 'r' THEN 'ONLY ' ELSE '' END || c.oid::regclass,
           coalesce(t.role, CASE n.nspname WHEN 'shardring' THEN 'salvage' ELSE 'unregistered' END),
           CASE WHEN t.role = 'sharded' AND t.key_number IS NOT NULL
                THEN format('(%s::int8 & 4294967295 <@ %L::int8multirange) IS NOT TRUE',
                            format(t.hash, format('t.%I', t.key_column)), $2::text) END
      FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
      LEFT JOIN registered t ON t.oid = c.oid
     WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition
       AND n.nspname !~ '^(pg_|information_schema$)'
       AND (n.nspname <> 'shardring' OR c.relname LIKE 'salvage\_%')
       -- This clears an empty table even if the operator may not read it.
       AND (c.relkind = 'p' OR pg_relation_size(c.oid) > 0)
),
source(name, role, relation, columns, condition) AS (
    SELECT format('%s table %s', role, oid::regclass), role, name,
           (SELECT string_agg('t."' || replace(attname, '"', '""') || '"', ', ' ORDER BY attname)
              FROM pg_attribute
             WHERE attrelid = oid AND attnum > 0 AND NOT attisdropped AND attgenerated <> 'v'),
           condition
      FROM holder
    UNION ALL
    SELECT 'the table of large objects', 'large', 'pg_largeobject_metadata',
           'oid, sha256(lo_get(oid))', NULL
     WHERE EXISTS (SELECT FROM pg_largeobject_metadata)
)
SELECT name, role = 'reference', hashes, hashes || coalesce(' WHERE ' || condition, ''),
       CASE role
       WHEN 'unregistered' THEN 'Register it, or copy its rows to a shard that stays'
       WHEN 'sharded' THEN 'This shard does not own their keys; `shardctl verify` says what to do'
       WHEN 'salvage' THEN 'They were set aside. Take what you need from them, and drop the table'
       WHEN 'reference' THEN 'Its copies differ; `shardctl verify` says what to do'
       ELSE 'Copy them to a shard that stays' END
  FROM source,
       format('SELECT hashtextextended(ROW(%s)::text COLLATE "C", 0) AS hash FROM %s t', columns,
              relation) AS hashes
 ORDER BY name
