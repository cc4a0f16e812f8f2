-- The functions, and what decides which rows a role can reach apart from grants, as JSON for
-- protection_differences.sql. The operators $1 count as one role, which is named $2 in statements.
-- $3 lists the roles that matter, and $4 says whether both servers print a query alike.
-- The schemas $5 are left out. So is a function that protects nothing, if it is a provider's, or if
-- $6 says that a clone will replace it.
--
-- Each fact has its object, a canonical form to compare, and the SQL that makes and unmakes it.
WITH relation AS (
    SELECT c.*, c.oid::regclass::text AS name
      FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
     WHERE c.relkind IN ('r', 'p', 'v', 'm')
       AND n.nspname !~ '^(pg_|information_schema$|shardring$)' AND n.nspname <> ALL ($5::name[])
       AND NOT EXISTS (SELECT FROM pg_depend
                        WHERE (classid, objid, deptype) = (c.tableoid, c.oid, 'e')
                          AND c.relkind IN ('v', 'm'))
),
routine AS (
    SELECT p.*, p.oid::regprocedure::text AS name
      FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
     WHERE n.nspname !~ '^(pg_|information_schema$|shardring$)' AND n.nspname <> ALL ($5)
       AND p.prokind <> 'a'
       AND NOT EXISTS (SELECT FROM pg_depend
                        WHERE (classid, objid, deptype) = (p.tableoid, p.oid, 'e'))
),
role AS (
    SELECT *, quote_ident(rolname) AS name FROM pg_roles
     WHERE rolname = ANY ($3::name[]) AND rolname <> ALL ($1::name[])
),
-- One that lends its owner's privileges to other roles counts even if the model lacks it.
object(object, lends) AS (
    SELECT name, relkind = 'v' AND EXISTS (SELECT FROM aclexplode(relacl) WHERE grantee <> relowner)
                 AND EXISTS (SELECT FROM pg_rewrite w
                               JOIN pg_depend d ON (d.classid, d.objid) = (w.tableoid, w.oid)
                              WHERE w.ev_class = r.oid AND d.refobjid <> r.oid
                                AND d.refclassid = 'pg_class'::regclass)
      FROM relation r
    UNION ALL
    SELECT name, prosecdef AND pg_has_role(proowner, 'USAGE')
                 AND EXISTS (SELECT FROM aclexplode(coalesce(proacl, acldefault('f', proowner)))
                              WHERE grantee <> proowner)
      FROM routine
    UNION ALL
    SELECT name, false FROM role
),
fact(object, text, code, make, unmake, is_lending) AS (
    SELECT name, format('%s has row-level security %s', name, state), '',
           format('ALTER TABLE %s %s ROW LEVEL SECURITY;', name, make),
           format('ALTER TABLE %s %s ROW LEVEL SECURITY;', name, unmake), false
      FROM relation, LATERAL (VALUES (relrowsecurity, 'enabled', 'ENABLE', 'DISABLE'),
                                     (relforcerowsecurity, 'forced', 'FORCE', 'NO FORCE'))
                     AS flag(is_set, state, make, unmake)
     WHERE is_set
    UNION ALL
    SELECT r.name, format('policy %I on %s, as defined there', polname, r.name),
           concat_ws('/', polcmd, polpermissive, roles, pg_get_expr(polqual, polrelid, true), '',
                     pg_get_expr(polwithcheck, polrelid, true)),
           format('CREATE POLICY %I ON %s AS %s FOR %s TO %s%s%s;', polname, r.name,
                  CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
                  CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE'
                              WHEN 'd' THEN 'DELETE' ELSE 'ALL' END, roles,
                  ' USING (' || pg_get_expr(polqual, polrelid) || ')',
                  ' WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')'),
           format('DROP POLICY %I ON %s;', polname, r.name), false
      FROM relation r JOIN pg_policy ON polrelid = r.oid,
           LATERAL (SELECT string_agg(DISTINCT CASE WHEN id = 0 THEN 'PUBLIC'
                                                    WHEN rolname = ANY ($1) THEN quote_ident($2)
                                                    ELSE quote_ident(rolname) END COLLATE "C", ', ')
                      FROM unnest(polroles) AS id LEFT JOIN pg_roles ON oid = id) AS named(roles)
    UNION ALL
    SELECT name, format('view %s has %s = %s', name, option, unusual::text), '',
           format('ALTER VIEW %s SET (%s = %s);', name, option, unusual::text),
           format('ALTER VIEW %s SET (%s = %s);', name, option, (NOT unusual)::text), NOT unusual
      FROM relation,
           (VALUES ('security_invoker', false), ('security_barrier', true)) AS o(option, unusual)
     WHERE relkind = 'v'
       AND unusual = coalesce((SELECT option_value FROM pg_options_to_table(reloptions)
                                WHERE option_name = option)::bool, false)
    UNION ALL
    SELECT name, format('view %s has its %s check option', name, option_value), '',
           format('ALTER VIEW %s SET (check_option = %s);', name, option_value),
           format('ALTER VIEW %s RESET (check_option);', name), false
      FROM relation, pg_options_to_table(reloptions) WHERE option_name = 'check_option'
    UNION ALL
    SELECT name, format('view %s, as defined there', name), pg_get_viewdef(oid, true),
           format('CREATE OR REPLACE VIEW %s%s AS%s', name,
                  ' WITH (' || array_to_string(reloptions, ', ') || ')', pg_get_viewdef(oid)),
           NULL, false
      FROM relation WHERE relkind = 'v' AND $4
    UNION ALL
    SELECT name, format('%s is SECURITY DEFINER', name), '',
           format('ALTER ROUTINE %s SECURITY DEFINER;', name),
           format('ALTER ROUTINE %s SECURITY INVOKER;', name), true
      FROM routine WHERE prosecdef
    UNION ALL
    SELECT name, format('%s, as defined there', name),
           concat_ws('/', md5(regexp_replace(prosrc, '\s+', ' ', 'g')), proconfig, proleakproof,
                     provolatile, proisstrict, pg_get_function_result(oid),
                     CASE WHEN $4 THEN pg_get_function_arguments(oid) END,
                     CASE WHEN $4 THEN pg_get_function_sqlbody(oid) END),
           rtrim(pg_get_functiondef(oid), E'\n') || ';', NULL, false
      FROM routine r
     WHERE pg_has_role(proowner, 'USAGE') AND NOT $6 OR prosecdef OR proleakproof
        OR EXISTS (SELECT FROM pg_depend
                    WHERE classid IN ('pg_policy'::regclass, 'pg_rewrite'::regclass)
                      AND (refclassid, refobjid) = ('pg_proc'::regclass, r.oid))
    UNION ALL
    SELECT name, format('role %s has %s', name, attribute), '',
           format('ALTER ROLE %s %s;', name, attribute),
           format('ALTER ROLE %s NO%s;', name, attribute), false
      FROM role, LATERAL (VALUES (rolsuper, 'SUPERUSER'),
                                 (rolbypassrls AND NOT rolsuper, 'BYPASSRLS'))
                 AS flag(is_set, attribute)
     WHERE is_set
    UNION ALL
    SELECT r.name, format('role %s is a member of %I', r.name, meant), '',
           format('GRANT %I TO %s;', meant, r.name),
           format('REVOKE %I FROM %s;', g.rolname, r.name), false
      FROM role r JOIN pg_auth_members m ON m.member = r.oid JOIN pg_roles g ON g.oid = m.roleid,
           LATERAL (SELECT CASE WHEN g.rolname = ANY ($1) THEN $2 ELSE g.rolname::text END
           ) AS n(meant)
     WHERE NOT r.rolsuper AND NOT r.rolcreaterole
       AND g.rolname = ANY ($3 || $1 || '{pg_read_all_data,pg_write_all_data}')
)
SELECT json_build_object(
    'objects', (SELECT json_agg(o) FROM object o),
    -- A dump and a restore regroup casts, and may rename a query's columns.
    'facts', (SELECT json_agg(f) FROM (
                  SELECT object, text, make, unmake, is_lending,
                         md5(regexp_replace(
                             code, '::(character varying|text)(\[\])?| AS ("[^"]*"|\w+)|["\s]', '',
                             'g')) AS canonical
                    FROM fact) AS f));
