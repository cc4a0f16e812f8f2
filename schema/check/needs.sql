-- What a copy of this database's schema needs of its server, and what a dump does not carry, as
-- JSON for schema/check/new_shard.sql.
WITH tie(role, class, oid, owns) AS (
    SELECT refobjid, classid, objid, deptype = 'o'
      FROM pg_shdepend JOIN pg_database d ON d.oid = dbid AND d.datname = current_database()
     WHERE refclassid = 'pg_authid'::regclass AND classid <> 'pg_extension'::regclass
    UNION
    SELECT grantee, d.tableoid, d.oid, false FROM pg_database d, aclexplode(datacl)
     WHERE datname = current_database() AND grantee NOT IN (0, datdba)
       AND NOT EXISTS (SELECT FROM pg_roles WHERE oid = grantee AND rolsuper)
    UNION
    -- Nothing is recorded of what the first superuser owns.
    SELECT *, true
      FROM (SELECT relowner, tableoid, oid FROM pg_class
             WHERE relkind IN ('r', 'p', 'f', 'v', 'm', 'S') AND relpersistence <> 't'
            UNION ALL SELECT proowner, tableoid, oid FROM pg_proc
            UNION ALL SELECT typowner, tableoid, oid FROM pg_type
            UNION ALL SELECT nspowner, tableoid, oid FROM pg_namespace
                       WHERE nspname !~ '^(pg_|public$)'
                         AND oid NOT IN (SELECT extnamespace FROM pg_extension)) AS owned
     WHERE oid >= 16384
)
SELECT json_build_object(
    'roles', (SELECT json_agg(r) FROM (
                  SELECT pg_get_userbyid(role) AS name, bool_or(owns) AS owns,
                         pg_describe_object((array_agg(class ORDER BY NOT owns, oid))[1],
                                            (array_agg(oid ORDER BY NOT owns, oid))[1], 0)
                             AS example
                    FROM tie
                   WHERE NOT EXISTS (SELECT FROM pg_depend
                                      WHERE (classid, objid, objsubid) = (class, oid, 0)
                                        AND deptype IN ('e', 'i') AND refobjid <> objid)
                   GROUP BY 1) AS r),
    'operator', (SELECT pg_get_userbyid(nspowner) FROM pg_namespace WHERE nspname = 'shardring'),
    'extensions', (SELECT json_object_agg(extname, json_build_object(
                              'schema', nspname, 'owner', pg_get_userbyid(nspowner)))
                     FROM pg_extension e JOIN pg_namespace n ON n.oid = e.extnamespace),
    -- What only a superuser can create.
    'privileged', (SELECT string_agg(pg_describe_object(class, oid, 0), ', ' ORDER BY class, oid)
                     FROM (SELECT tableoid, oid FROM pg_event_trigger
                           UNION ALL SELECT tableoid, oid FROM pg_foreign_data_wrapper
                           UNION ALL SELECT tableoid, oid FROM pg_opfamily
                           UNION ALL SELECT p.tableoid, p.oid
                                       FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang
                                      WHERE p.proleakproof OR NOT l.lanpltrusted AND prokind <> 'a'
                          ) AS object(class, oid)
                    WHERE oid >= 16384
                      AND NOT EXISTS (SELECT FROM pg_depend
                                       WHERE (classid, objid) = (class, oid)
                                         AND deptype IN ('e', 'i'))),
    'tablespaces', (SELECT json_agg(DISTINCT t.spcname)
                      FROM pg_class c JOIN pg_tablespace t ON t.oid = c.reltablespace
                     WHERE NOT c.relisshared),
    'collation', concat_ws(' ', d.datcollate, to_jsonb(d) ->> 'daticulocale',
                           to_jsonb(d) ->> 'datlocale'),
    'settings', (SELECT json_agg(s) FROM pg_db_role_setting, unnest(setconfig) AS s
                  WHERE setdatabase = d.oid AND setrole = 0))
  FROM pg_database d WHERE d.datname = current_database()
