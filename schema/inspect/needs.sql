-- What a copy of this database's schema needs of its server, and what a dump does not carry, as
-- JSON for schema/check/newcomer.sql.
SELECT json_build_object(
    'roles', (SELECT json_agg(r) FROM (
                  SELECT pg_get_userbyid(refobjid) AS name, bool_or(deptype = 'o') AS owns
                    FROM pg_shdepend
                   WHERE dbid = d.oid AND refclassid = 'pg_authid'::regclass
                     AND classid <> 'pg_extension'::regclass
                     AND NOT EXISTS (SELECT FROM pg_depend e
                                      WHERE (e.classid, e.objid, e.deptype)
                                          = (pg_shdepend.classid, pg_shdepend.objid, 'e'))
                   GROUP BY 1
                   UNION
                  SELECT pg_get_userbyid(relowner), true FROM pg_class
                   WHERE oid IN (SELECT oid FROM part)) AS r),
    'extensions', (SELECT json_agg(extname) FROM pg_extension),
    'tablespaces', (SELECT json_agg(DISTINCT t.spcname)
                      FROM pg_class c JOIN pg_tablespace t ON t.oid = c.reltablespace
                     WHERE NOT c.relisshared),
    'collation', concat_ws(' ', d.datcollate, to_jsonb(d) ->> 'daticulocale', to_jsonb(d) ->> 'datlocale'),
    'settings', (SELECT json_agg(s) FROM pg_db_role_setting, unnest(setconfig) AS s
                  WHERE setdatabase = d.oid AND setrole = 0))
  FROM pg_database d WHERE d.datname = current_database()
