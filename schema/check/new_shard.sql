-- Whether this database has what its model's schema needs. $2 is the model's result of
-- schema/check/needs.sql, and $3 this database's own; $4 says whether to clone the schema.
WITH need AS (SELECT jsonb_strip_nulls($2::jsonb) AS model, jsonb_strip_nulls($3::jsonb) AS own),
-- From 16 on, a member of a role may lack its privileges, or the right to become it.
version AS (
    SELECT CASE WHEN is_new THEN 'SET' ELSE 'MEMBER' END AS may_set_role,
           CASE WHEN is_new THEN ' WITH INHERIT TRUE, SET TRUE' END AS grant_options
      FROM (SELECT current_setting('server_version_num')::int >= 160000) AS server(is_new)
),
role AS (
    SELECT r.*, a.oid, a.rolsuper
      FROM need, jsonb_to_recordset(model -> 'roles') AS r(name text, owns bool, example text)
      LEFT JOIN pg_roles a ON a.rolname = r.name
     -- A ready-made schema may have this shard's operator in place of the model's.
     WHERE $4 OR r.name IS DISTINCT FROM model ->> 'operator'
),
extension AS (
    SELECT name, home ->> 'schema' AS schema, home ->> 'owner' AS owner,
           own -> 'extensions' -> name ->> 'schema' AS schema_here,
           EXISTS (SELECT FROM pg_available_extensions a WHERE a.name = e.name) AS available,
           (SELECT bool_or(trusted OR NOT superuser) FROM pg_available_extension_versions v
             WHERE v.name = e.name) OR current_setting('is_superuser')::bool AS permitted,
           NOT model -> 'kept_roles' ? (home ->> 'owner')
           OR EXISTS (SELECT FROM pg_namespace WHERE nspname = home ->> 'schema') AS has_home
      FROM need, jsonb_each(model -> 'extensions') AS e(name, home)
)
SELECT DISTINCT 'problem', format('role %I is missing on the new shard', name),
       format('It %s %s, for one. A dump carries no roles.',
              CASE WHEN owns THEN 'owns' ELSE 'has privileges on' END, example),
       format('There: CREATE ROLE %I;%s Give it the attributes and password that it has elsewhere.',
              name, CASE WHEN $4 AND owns THEN format(' GRANT %I TO %I;', name, current_user) END),
       NULL
  FROM role WHERE oid IS NULL
UNION ALL
SELECT 'problem',
       format('role %I cannot give the cloned objects to their owner %I', current_user, name),
       format('It owns %s, for one.', example),
       CASE WHEN rolsuper THEN 'Give them a plain owner, or make them there yourself.'
            ELSE format('There: GRANT %I TO %I%s;', name, current_user, grant_options) END, NULL
  FROM role, version
 WHERE $4 AND owns AND NOT (pg_has_role(oid, 'USAGE') AND pg_has_role(oid, may_set_role))
UNION ALL
SELECT 'problem', format('role %I may not read table %s', current_user, name),
       'pg_dump needs that to clone the schema.',
       format('On the existing shards: GRANT SELECT ON %s TO %I;', name, current_user), NULL
  FROM need, jsonb_array_elements_text(model -> 'unreadable') AS name WHERE $4
UNION ALL
SELECT 'problem', format('cannot clone the %s', name),
       'Its options, such as a password, are hidden from this role, or another owns its server.',
       format('Make its server on the new shard, and then: CREATE %s OPTIONS (...);', name), NULL
  FROM need, jsonb_array_elements_text(model -> 'mappings') AS name WHERE $4
UNION ALL
SELECT 'note', 'schemas that every database has are left alone',
       format('Other roles own %s. Nothing in them is cloned, compared or moved.',
              string_agg(quote_ident(name), ', ')), '', NULL
  FROM need, jsonb_array_elements_text(model -> 'kept_schemas') AS name HAVING count(*) > 0
UNION ALL
SELECT 'problem', format('extension %I is missing on the new shard', name),
       CASE WHEN NOT available THEN 'The server does not have its files.' ELSE '' END,
       format('%s: %sCREATE EXTENSION %I SCHEMA %I;',
              CASE WHEN available THEN 'There, as a superuser'
                   ELSE 'Install its package there, then' END,
              CASE WHEN NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = schema)
                   THEN format('CREATE SCHEMA IF NOT EXISTS %I AUTHORIZATION %I; ', schema, owner)
              END, name, schema), NULL
  FROM extension WHERE schema_here IS NULL AND NOT ($4 AND available AND permitted AND has_home)
UNION ALL
SELECT 'problem', format('extension %I is in another schema on the new shard', name),
       format('It is in %I there, and in %I on the existing shards.', schema_here, schema),
       format('There: ALTER EXTENSION %I SET SCHEMA %I;', name, schema), NULL
  FROM extension WHERE schema_here <> schema
UNION ALL
SELECT 'problem', format('tablespace %I is missing on the new shard', name), '',
       format('There: CREATE TABLESPACE %I LOCATION ...; or make the schema there yourself.',
              name), NULL
  FROM need, jsonb_array_elements_text(model -> 'tablespaces') AS name
 WHERE $4 AND NOT EXISTS (SELECT FROM pg_tablespace WHERE spcname = name)
UNION ALL
SELECT 'problem', format('role %I may not create objects in schema public', current_user), '',
       format('There: ALTER DATABASE %I OWNER TO %I;', current_database(), current_user), NULL
  FROM pg_namespace WHERE nspname = 'public' AND $4 AND NOT has_schema_privilege(oid, 'CREATE')
UNION ALL
SELECT 'problem',
       format('the search path of the new shard lacks %s', string_agg(quote_ident(name), ', ')),
       format('Function %s runs for each row that arrives, and may rely on it.',
              min(model ->> 'needs_path')),
       format('There: ALTER DATABASE %I SET search_path = %s;', current_database(),
              min(model ->> 'search_path')), NULL
  FROM need, jsonb_array_elements_text(model -> 'path') AS name
 WHERE model ? 'needs_path' AND model -> 'schemas' ? name AND NOT own -> 'path' ? name
HAVING count(*) > 0
UNION ALL
SELECT 'problem', format('table %s already has rows on the new shard', name),
       'Or it may: this role cannot read it.',
       'A new shard starts with no sharded rows. Use an empty database; or save those rows, and '
       'then empty the table there.',
       format($$SELECT 'They belong to no shard, and a move would delete some.'
                  FROM %s LIMIT 1$$, name)
  FROM registered WHERE role = 'sharded' AND relkind IN ('r', 'p')
