-- The role as which shardctl prepares its parts of a write.
--
-- Only the role that has prepared a part can finish it. If shardctl is killed, the application's
-- routers must be able to, or they would wait for the part's locks until `resume`.

-- Whether a role may write one of the users' tables, or with `reading` at least read one. A view or
-- a function may lend it that right.
CREATE OR REPLACE FUNCTION shardring.uses_tables(who oid, reading bool) RETURNS bool
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT EXISTS (
        SELECT FROM (
            SELECT tableoid, oid, relnamespace FROM pg_class
             WHERE relkind IN ('r', 'p', 'v', 'm') AND relpersistence <> 't'
               AND (has_table_privilege(who, oid, 'DELETE, TRUNCATE')
                    OR has_any_column_privilege(who, oid, 'INSERT, UPDATE')
                    OR reading AND has_any_column_privilege(who, oid, 'SELECT'))
            UNION ALL
            SELECT tableoid, oid, pronamespace FROM pg_proc
             WHERE prosecdef AND prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)
               AND has_function_privilege(who, oid, 'EXECUTE')) AS object(class, id, schema)
         WHERE schema::regnamespace::text NOT IN ('pg_catalog', 'information_schema', 'shardring')
           AND NOT EXISTS (SELECT FROM pg_depend
                            WHERE (classid, objid, deptype) = (class, id, 'e')))
$$;
CALL shardring.permit('shardring.uses_tables(oid, bool)', 'CURRENT_USER');

-- The roles in which the sessions of such logins start. Superusers and the operator are left out,
-- since they can take any role that the operator can.
CREATE OR REPLACE FUNCTION shardring.application_roles(reading bool) RETURNS SETOF name
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT DISTINCT coalesce(preset, rolname)
      FROM pg_roles login
      JOIN pg_database here ON datname = current_database()
      LEFT JOIN LATERAL (SELECT r.rolname -- the server ignores one that the login may not take
                           FROM pg_db_role_setting CROSS JOIN unnest(setconfig) AS entry
                           LEFT JOIN pg_roles r ON entry = 'role=' || r.rolname
                                               AND pg_has_role(login.oid, r.oid, 'MEMBER')
                          WHERE entry ^@ 'role=' AND setrole IN (0, login.oid)
                            AND setdatabase IN (0, here.oid)
                          ORDER BY setrole DESC, setdatabase DESC LIMIT 1) AS setting(preset) ON true
     WHERE rolcanlogin AND NOT rolsuper AND rolname <> session_user
       AND has_database_privilege(login.oid, here.oid, 'CONNECT')
       AND EXISTS (SELECT FROM pg_roles r
                    WHERE CASE WHEN pg_has_role(login.oid, r.oid, 'MEMBER')
                               THEN shardring.uses_tables(r.oid, reading) END)
$$;
CALL shardring.permit('shardring.application_roles(bool)', 'CURRENT_USER');

-- `role` is NULL for the operator's own. `obstacle` says why no role will do, or is NULL.
-- `plain_router` is the name of a connected router that does not say that it resolves, or NULL.
CREATE OR REPLACE FUNCTION shardring.preparing_role(blocks_readers bool, OUT may_prepare bool,
                                                    OUT role name, OUT obstacle text,
                                                    OUT plain_router text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    roles name[];
BEGIN
    may_prepare := current_setting('max_prepared_transactions') <> '0';
    IF NOT may_prepare THEN
        RETURN;
    END IF;
    plain_router := (SELECT min(application_name) FROM pg_stat_activity
                      WHERE datname = current_database() AND application_name ^@ 'shardring'
                        AND strpos(application_name, '+resolver') = 0
                        AND application_name <> 'shardring gateway'); -- GATEWAY_APPLICATION
    roles := ARRAY(SELECT shardring.application_roles(blocks_readers) ORDER BY 1);
    IF cardinality(roles) > 1 THEN
        obstacle := format('both %I and %I use the tables, and only one role could finish a '
                           'prepared part', roles[1], roles[2]);
    ELSIF NOT pg_has_role(session_user, roles[1],
                          CASE WHEN current_setting('server_version_num')::int < 160000
                               THEN 'MEMBER' ELSE 'SET' END) THEN
        obstacle := format('shardctl may not take the application''s role (GRANT %I TO %I)',
                           roles[1], session_user);
    ELSE
        role := nullif(roles[1], session_user);
    END IF;
END $$;
CALL shardring.permit('shardring.preparing_role(bool)', 'CURRENT_USER');
