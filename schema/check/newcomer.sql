-- Whether this database has what its donor's schema needs. $2 is the donor's result of
-- schema/inspect/needs.sql, and $3 this database's own; $4 says whether the schema is to be cloned.
WITH need AS (SELECT jsonb_strip_nulls($2::jsonb) AS donor, jsonb_strip_nulls($3::jsonb) AS own),
role AS (
    SELECT r.name, r.owns, a.oid
      FROM need, jsonb_to_recordset(donor -> 'roles') AS r(name text, owns bool)
      LEFT JOIN pg_roles a ON a.rolname = r.name
),
extension AS (
    SELECT name, EXISTS (SELECT FROM pg_available_extensions a WHERE a.name = e.name) AS available,
           (SELECT bool_or(trusted OR NOT superuser) FROM pg_available_extension_versions v
             WHERE v.name = e.name) OR current_setting('is_superuser')::bool AS permitted
      FROM need, jsonb_array_elements_text(donor -> 'extensions') AS e(name)
     WHERE NOT own -> 'extensions' ? name
),
setting AS (
    SELECT text, 'Missing here' AS side FROM need, jsonb_array_elements_text(donor -> 'settings') AS text
     WHERE (own -> 'settings' ? text) IS NOT TRUE
    UNION ALL
    SELECT text, 'Only here' FROM need, jsonb_array_elements_text(own -> 'settings') AS text
     WHERE (donor -> 'settings' ? text) IS NOT TRUE
)
SELECT DISTINCT 'problem', format('role %I is missing on the new shard', name),
       'It owns something, or has privileges, on the existing shards. A dump carries no roles.',
       format('There: CREATE ROLE %I; with the attributes and password that it has elsewhere.', name),
       NULL
  FROM role WHERE oid IS NULL
UNION ALL
SELECT 'problem', format('role %I cannot give the cloned objects to their owner %I', current_user, name),
       '', format('There: GRANT %I TO %I;', name, current_user), NULL
  FROM role WHERE $4 AND owns AND NOT pg_has_role(oid, 'MEMBER')
UNION ALL
SELECT 'problem', format('extension %I is missing on the new shard', name),
       CASE WHEN NOT available THEN 'The server does not have its files.' ELSE '' END,
       format('%s: CREATE EXTENSION %I;', CASE WHEN available THEN 'There, as a superuser'
                                               ELSE 'Install its package there, then' END, name), NULL
  FROM extension WHERE NOT ($4 AND available AND permitted)
UNION ALL
SELECT 'problem', format('tablespace %I is missing on the new shard', name), '',
       format('There: CREATE TABLESPACE %I LOCATION ...; or make the schema there yourself.', name), NULL
  FROM need, jsonb_array_elements_text(donor -> 'tablespaces') AS name
 WHERE $4 AND NOT EXISTS (SELECT FROM pg_tablespace WHERE spcname = name)
UNION ALL
SELECT 'problem', format('role %I may not create objects in schema public', current_user), '',
       format('There: ALTER DATABASE %I OWNER TO %I;', current_database(), current_user), NULL
  FROM pg_namespace WHERE nspname = 'public' AND $4 AND NOT has_schema_privilege(oid, 'CREATE')
UNION ALL
SELECT 'warning', 'the new shard has another default collation',
       format('It has %s, and the existing shards %s. Text will sort differently there.',
              own ->> 'collation', donor ->> 'collation'),
       'Create its database with the same locale.', NULL
  FROM need WHERE own -> 'collation' <> donor -> 'collation'
UNION ALL
SELECT 'warning', 'the new shard has other database settings',
       string_agg(format('%s: %s', side, text), E'\n' ORDER BY side, text),
       format('A dump does not carry them. There: ALTER DATABASE %I SET name = value;',
              current_database()), NULL
  FROM setting HAVING count(*) > 0
UNION ALL
SELECT 'problem', format('table %s already has rows on the new shard', name), '',
       'A new shard starts with no sharded rows. Use an empty database, or empty the table.',
       format($$SELECT 'They belong to no shard, and a move would delete some.' FROM %s LIMIT 1$$, name)
  FROM registered WHERE role = 'sharded' AND relkind IN ('r', 'p')
