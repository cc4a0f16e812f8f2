-- What a copy of this database's schema needs of its server, as JSON for
-- schema/check/new_shard.sql. $2 is the last column of schema/provision/objects.sql.
WITH tie(role, class, oid) AS (
    SELECT refobjid, classid, objid
      FROM pg_shdepend JOIN pg_database d ON d.oid = dbid AND d.datname = current_database()
     WHERE refclassid = 'pg_authid'::regclass
       AND (deptype <> 'o' OR classid IN ('pg_default_acl'::regclass, 'pg_user_mapping'::regclass,
                                          'pg_namespace'::regclass))
    UNION
    SELECT grantee, d.tableoid, d.oid FROM pg_database d, aclexplode(datacl)
     WHERE datname = current_database() AND grantee NOT IN (0, datdba)
       AND NOT EXISTS (SELECT FROM pg_roles WHERE oid = grantee AND rolsuper)
),
role(name, owns, example) AS (
    SELECT name, true, example
      FROM jsonb_to_recordset($2::jsonb -> 'owners') AS o(name name, example text)
    UNION ALL
    SELECT pg_get_userbyid(role), false,
           pg_describe_object((array_agg(class ORDER BY oid))[1], min(oid), 0)
      FROM tie, pg_identify_object(class, oid, 0) AS i
     WHERE NOT EXISTS (SELECT FROM pg_depend
                        WHERE (classid, objid, objsubid) = (class, oid, 0)
                          AND deptype IN ('e', 'i') AND refobjid <> objid)
       AND coalesce(i.schema, i.name, '') NOT IN (
               SELECT quote_ident(jsonb_array_elements_text($2::jsonb -> 'kept_schemas')))
     GROUP BY role
)
SELECT $2::jsonb || jsonb_build_object(
    'roles', (SELECT json_agg(r)
                FROM (SELECT DISTINCT ON (name) * FROM role ORDER BY name, owns DESC) AS r),
    'operator', (SELECT pg_get_userbyid(nspowner) FROM pg_namespace WHERE nspname = 'shardring'),
    'extensions', (SELECT json_object_agg(extname, json_build_object(
                              'schema', nspname, 'owner', pg_get_userbyid(nspowner)))
                     FROM pg_extension e JOIN pg_namespace n ON n.oid = e.extnamespace),
    'tablespaces', (SELECT json_agg(DISTINCT t.spcname)
                      FROM pg_class c JOIN pg_tablespace t ON t.oid = c.reltablespace
                     WHERE NOT c.relisshared),
    'path', ARRAY(SELECT CASE WHEN word[1] ~ '^"' THEN btrim(word[1], '"') ELSE lower(word[1]) END
                    FROM pg_settings, regexp_matches(reset_val, '"[^"]*"|[^, ]+', 'g') AS word
                   WHERE name = 'search_path'),
    'schemas', ARRAY(SELECT nspname FROM pg_namespace WHERE nspname !~ '^pg_'),
    -- A function that runs for each row that arrives, and may name objects with no schema.
    'needs_path', (SELECT min(f.oid::regprocedure::text)
                     FROM pg_depend u
                     JOIN pg_proc f ON (f.tableoid, f.oid) = (u.refclassid, u.refobjid)
                     JOIN pg_language l ON l.oid = f.prolang AND l.lanname NOT IN ('c', 'internal')
                     LEFT JOIN pg_index x
                            ON (u.classid, u.objid) = ('pg_class'::regclass, x.indexrelid)
                     LEFT JOIN pg_constraint k ON (u.classid, u.objid) = (k.tableoid, k.oid)
                     LEFT JOIN pg_attrdef a ON (u.classid, u.objid) = (a.tableoid, a.oid)
                     LEFT JOIN pg_attribute g ON (g.attrelid, g.attnum) = (a.adrelid, a.adnum)
                                             AND g.attgenerated <> ''
                    WHERE f.prosqlbody IS NULL AND coalesce(f.proconfig::text, '') !~ 'search_path='
                      AND coalesce(x.indrelid, k.conrelid, g.attrelid) IN (SELECT oid FROM part)))
