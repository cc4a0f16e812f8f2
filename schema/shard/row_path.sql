-- Sets, until the transaction ends, the search path for our statements on users' rows.
--
-- To plan a statement, the server reads the bodies of SQL functions in the table's indexes,
-- constraints and statistics, and runs immutable ones that have no argument. They may name objects
-- with no schema. Where there are such functions, the database's own schemas follow pg_catalog.
-- An overload there could run in place of a function of ours. So a schema is left out if a role
-- may create in it that could not have the operator run its code anyway, or if someone has put
-- an operator on built-in types there.
DO $$
BEGIN
    SET LOCAL search_path TO DEFAULT;
    PERFORM pg_catalog.set_config('shardring.schemas',
                                  pg_catalog.current_schemas(false)::pg_catalog.text, true);
    SET LOCAL search_path = pg_catalog, pg_temp;
    PERFORM FROM pg_proc f JOIN pg_language l ON l.oid = f.prolang
      WHERE f.oid >= 16384 AND f.prosqlbody IS NULL AND f.proconfig IS NULL AND l.lanname <> 'c'
        AND (l.lanname = 'sql' OR f.provolatile = 'i' AND f.pronargs = 0)
        AND f.pronamespace IS DISTINCT FROM to_regnamespace('shardring')
        AND EXISTS (SELECT FROM pg_depend d
                     WHERE (d.refclassid, d.refobjid) = (f.tableoid, f.oid)
                       AND d.classid = ANY ('{pg_class,pg_constraint,pg_statistic_ext,
                                              pg_proc}'::regclass[]::oid[]));
    IF NOT FOUND THEN
        RETURN;
    END IF;
    PERFORM set_config('search_path', concat('pg_catalog, ', string_agg(
                format('%I, ', nspname), '' ORDER BY position), 'pg_temp'), true)
       FROM unnest(current_setting('shardring.schemas')::name[])
            WITH ORDINALITY AS s(nspname, position)
       JOIN pg_namespace n USING (nspname)
      WHERE nspname !~ '^pg_' AND NOT EXISTS (
                SELECT FROM pg_operator o
                 WHERE o.oprnamespace = n.oid AND greatest(o.oprleft, o.oprright) < 16384
                   AND NOT EXISTS (SELECT FROM pg_depend
                                    WHERE (classid, objid, deptype) = (o.tableoid, o.oid, 'e')))
        AND NOT EXISTS (
                SELECT FROM pg_roles r
                 WHERE r.rolcanlogin AND NOT r.rolcreaterole
                   AND has_schema_privilege(r.oid, n.oid, 'CREATE')
                   AND NOT pg_has_role(r.oid, current_user, 'MEMBER')
                   AND NOT EXISTS (SELECT FROM pg_class c JOIN pg_trigger g ON g.tgrelid = c.oid
                                    WHERE g.tgname LIKE 'shardring\_%'
                                      AND g.tgname <> 'shardring_unregistered'
                                      AND pg_has_role(r.oid, c.relowner, 'MEMBER')));
END $$;
