-- This database's objects, and what it takes to give them to a new shard, which has those in the
-- JSON array $2. Those of extensions and shardring's own are left out. The columns are those of
-- migrations/provision/clone.c.
--
-- Two kinds are left alone, as a provider's: a provider's schema that the new shard has too, and
-- the objects of a role that this one cannot act as, if the new shard has them all.
WITH stored(class, oid, namespace, owner, name) AS (
    SELECT tableoid, oid, relnamespace, relowner,
           format('%s %s', CASE relkind WHEN 'v' THEN 'view' WHEN 'm' THEN 'materialized view'
                                        WHEN 'S' THEN 'sequence' ELSE 'table' END, oid::regclass)
      FROM pg_class WHERE relkind IN ('r', 'p', 'f', 'v', 'm', 'S') AND oid >= 16384
    UNION ALL
    SELECT tableoid, oid, pronamespace, proowner, format('function %s', oid::regprocedure)
      FROM pg_proc WHERE oid >= 16384
    UNION ALL
    SELECT y.tableoid, y.oid, typnamespace, typowner, format('type %s', y.oid::regtype)
      FROM pg_type y LEFT JOIN pg_class c ON c.oid = y.typrelid
     WHERE y.oid >= 16384 AND (typtype IN ('d', 'e', 'r') OR c.relkind = 'c')
    UNION ALL
    SELECT tableoid, oid, oid, nspowner, format('schema %I', nspname)
      FROM pg_namespace WHERE nspname <> 'public'
    UNION ALL
    SELECT class, oid, namespace, owner, i.type || ' ' || i.identity
      FROM (SELECT tableoid, oid, oprnamespace, oprowner FROM pg_operator
            UNION ALL SELECT tableoid, oid, opfnamespace, opfowner FROM pg_opfamily
            UNION ALL SELECT tableoid, oid, opcnamespace, opcowner FROM pg_opclass
            UNION ALL SELECT tableoid, oid, collnamespace, collowner FROM pg_collation
            UNION ALL SELECT tableoid, oid, connamespace, conowner FROM pg_conversion
            UNION ALL SELECT tableoid, oid, cfgnamespace, cfgowner FROM pg_ts_config
            UNION ALL SELECT tableoid, oid, dictnamespace, dictowner FROM pg_ts_dict
            UNION ALL SELECT tableoid, oid, stxnamespace, stxowner FROM pg_statistic_ext
            UNION ALL SELECT tableoid, oid, 0, evtowner FROM pg_event_trigger
            UNION ALL SELECT tableoid, oid, 0, lanowner FROM pg_language
            UNION ALL SELECT tableoid, oid, 0, fdwowner FROM pg_foreign_data_wrapper
            UNION ALL SELECT tableoid, oid, 0, srvowner FROM pg_foreign_server
           ) AS other(class, oid, namespace, owner), pg_identify_object(class, oid, 0) AS i
     WHERE oid >= 16384
),
present(name) AS (SELECT json_array_elements_text($2)),
kept_schema AS (
    SELECT * FROM provider_schema WHERE format('schema %I', nspname) IN (TABLE present)
),
object AS (
    SELECT o.*, o.name NOT IN (TABLE present) AS is_lacking, c.relkind,
           quote_ident(n.nspname) || '.' || quote_ident(c.relname) AS qualified
      FROM stored o LEFT JOIN pg_namespace n ON n.oid = o.namespace
      LEFT JOIN pg_class c ON (c.tableoid, c.oid) = (o.class, o.oid)
     WHERE coalesce(n.nspname, '') !~ '^(pg_|information_schema$|shardring$)'
       AND o.namespace NOT IN (SELECT oid FROM kept_schema)
       AND NOT EXISTS (SELECT FROM pg_depend d
                        WHERE (d.classid, d.objid) = (o.class, o.oid)
                          AND (d.deptype = 'e' OR d.deptype = 'i' AND c.oid IS NULL))
),
-- Whoever makes an extension there makes its schema.
owner AS (
    SELECT owner AS oid, pg_get_userbyid(owner) AS name,
           (array_agg(name ORDER BY NOT is_lacking, oid))[1] AS example
      FROM object
     WHERE pg_has_role(owner, 'MEMBER') OR class <> 'pg_namespace'::regclass
        OR oid NOT IN (SELECT extnamespace FROM pg_extension)
     GROUP BY owner HAVING pg_has_role(owner, 'MEMBER') OR bool_or(is_lacking)
),
cloned AS (SELECT * FROM object WHERE owner IN (SELECT oid FROM owner)),
-- The options of another role's mapping, such as its password, are hidden from pg_dump.
mapping AS (
    SELECT format('USER MAPPING FOR %s SERVER %I',
                  CASE umuser WHEN 0 THEN 'PUBLIC' ELSE quote_ident(usename) END,
                  m.srvname) AS name,
           NOT current_setting('is_superuser')::bool
           AND NOT (pg_has_role(srvowner, 'USAGE') AND (umuser = 0 OR usename = current_user))
               AS is_hidden
      FROM pg_user_mappings m JOIN pg_foreign_server s ON s.oid = m.srvid
)
SELECT (SELECT coalesce(json_agg(name), '[]')
          FROM (SELECT name FROM object UNION ALL SELECT name FROM mapping) AS named),
       EXISTS (SELECT FROM cloned WHERE NOT is_lacking AND pg_has_role(owner, 'MEMBER')
                                    AND class IN ('pg_class'::regclass, 'pg_type'::regclass)),
       to_json(ARRAY(SELECT name FROM cloned WHERE is_lacking ORDER BY name COLLATE "C")),
       json_build_object(
           'owners', ARRAY(SELECT row_to_json(o) FROM owner o),
           'kept_schemas', ARRAY(SELECT nspname FROM kept_schema ORDER BY 1),
           'kept_roles', ARRAY(SELECT rolname FROM pg_roles
                                WHERE NOT pg_has_role(oid, 'MEMBER')
                                  AND oid NOT IN (SELECT oid FROM owner)),
           'exclusions', ARRAY(
               SELECT '--exclude-schema=' || quote_ident(nspname) FROM kept_schema
               UNION ALL
               SELECT '--exclude-table=' || qualified FROM object
                WHERE relkind IN ('r', 'p') AND owner NOT IN (SELECT oid FROM owner)),
           'unreadable', ARRAY(
               SELECT oid::regclass::text FROM pg_class
                WHERE relnamespace NOT IN (SELECT oid FROM kept_schema)
                  AND CASE WHEN relkind IN ('r', 'p') AND oid IN (SELECT oid FROM cloned)
                             OR relkind = 'S'
                                AND oid IN (SELECT unnest(extconfig) FROM pg_extension)
                           THEN NOT has_table_privilege(oid, 'SELECT') END),
           'mappings', ARRAY(SELECT name FROM mapping
                              WHERE is_hidden AND name NOT IN (TABLE present)),
           'search_path', (SELECT nullif(reset_val, '') FROM pg_settings
                            WHERE name = 'search_path'),
           'equality_path', (SELECT string_agg(DISTINCT oprnamespace::regnamespace::text, ', ')
                               FROM pg_operator o
                               JOIN pg_depend d ON (d.refclassid, d.refobjid) = (o.tableoid, o.oid)
                              WHERE oprname = '=' AND o.oid >= 16384
                                AND d.classid <> 'pg_amop'::regclass),
           -- A transaction holds a lock on each relation and constraint that it makes.
           'locks', (SELECT count(*) FROM pg_class WHERE oid >= 16384)
                    + (SELECT count(*) FROM pg_constraint WHERE oid >= 16384))
