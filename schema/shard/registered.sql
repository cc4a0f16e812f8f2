-- The prelude of every query on the registered tables, which $1 lists as the map does.
-- It takes no lock on them.
WITH RECURSIVE
domain_base(oid, base) AS (
    SELECT d.oid, d.typbasetype
      FROM pg_type d JOIN pg_type b ON b.oid = d.typbasetype
     WHERE d.typtype = 'd' AND b.typtype <> 'd'
    UNION ALL
    SELECT d.oid, b.base FROM pg_type d JOIN domain_base b ON b.oid = d.typbasetype
),
-- oid is NULL if the table is missing here. hash is a format() that hashes a key of its kind.
registered AS (
    SELECT t.*, c.oid, c.relkind, c.relowner, k.attnum AS key_number,
           CASE t.key_kind WHEN 'int' THEN 'hashint8(%s::int8)'
                           WHEN 'text' THEN 'hashtext(%s::text COLLATE "C")'
                           WHEN 'uuid' THEN 'uuid_hash(%s::uuid)' END AS hash
      FROM json_to_recordset($1) AS t(id int, name text, role text, key_column text, key_kind text)
      LEFT JOIN pg_namespace n ON n.nspname = (parse_ident(t.name))[1]::name
      LEFT JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = (parse_ident(t.name))[2]::name
      LEFT JOIN pg_attribute k ON k.attrelid = c.oid AND k.attname = t.key_column::name
                              AND k.attnum > 0
),
-- Each registered table and all its partitions.
part(id, role, root, oid) AS (
    SELECT id, role, oid, oid FROM registered WHERE oid IS NOT NULL
    UNION ALL
    SELECT p.id, p.role, p.root, i.inhrelid
      FROM part p JOIN pg_inherits i ON i.inhparent = p.oid
      JOIN pg_class c ON c.oid = i.inhrelid AND c.relispartition
),
-- The schemas that a provider keeps in each of its databases, such as "auth". This role cannot act
-- as their owner, and they hold no registered table and none of its own. It may be a member of some
-- of the provider's roles, but then not of all.
provider_schema AS (
    SELECT n.oid, n.nspname
      FROM pg_namespace n LEFT JOIN pg_class c ON c.relnamespace = n.oid
     WHERE n.nspname !~ '^(pg_|information_schema$|public$|shardring$)'
       AND NOT pg_has_role(n.nspowner, 'MEMBER')
     GROUP BY n.oid, n.nspname
    HAVING bool_or(pg_get_userbyid(c.relowner) = current_user
                   OR c.oid IN (SELECT oid FROM registered)) IS NOT TRUE
       AND bool_and(pg_has_role(c.relowner, 'MEMBER')) IS NOT TRUE
),
-- The registered tables' columns. `quoted` is always in quotes, as versions reserve other words.
field AS (
    SELECT t.id, t.role AS table_role, a.*, coalesce(d.base, a.atttypid) AS base,
           '"' || replace(a.attname, '"', '""') || '"' AS quoted,
           a.attnotnull AND NOT EXISTS (
               SELECT FROM pg_constraint c
                WHERE c.conrelid = t.oid AND c.contype = 'n' AND NOT c.convalidated
                  AND c.conkey = ARRAY[a.attnum]) AS never_null
      FROM registered t JOIN pg_attribute a ON a.attrelid = t.oid
      LEFT JOIN domain_base d ON d.oid = a.atttypid
     WHERE a.attnum > 0 AND NOT a.attisdropped
),
-- The columns that can name a row in the log, which must mean the same on every server.
namer AS (
    SELECT f.* FROM field f JOIN pg_type y ON y.oid = f.base
     WHERE f.never_null AND f.base < 10000 AND y.typcategory NOT IN ('A', 'C', 'P', 'Z')
       AND y.typname NOT LIKE 'reg%'
),
-- Each sharded table's best index for finding a row again, and those of its columns.
finder AS (
    SELECT DISTINCT ON (n.id) n.id, i.indexrelid, array_agg(n.attnum) AS numbers,
           bool_and(i.indisunique) AND count(*) = min(i.indnkeyatts) AS is_unique
      FROM namer n
      JOIN pg_index i ON i.indrelid = n.attrelid AND i.indisvalid AND i.indpred IS NULL
                     AND n.attnum = ANY ((i.indkey::int2[])[:i.indnkeyatts - 1])
      JOIN pg_class x ON x.oid = i.indexrelid
      JOIN pg_am m ON m.oid = x.relam AND m.amname = 'btree'
     WHERE n.table_role = 'sharded'
     GROUP BY n.id, i.indexrelid, i.indisprimary, x.relname
    HAVING bool_or(n.attnum = i.indkey[0])
     ORDER BY n.id, is_unique DESC, i.indisprimary DESC, count(*) DESC, x.relname
)
