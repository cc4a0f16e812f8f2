-- A reader's rights: what a shard tells the gateway of grants and of row security.

-- While the gateway reads

CREATE OR REPLACE FUNCTION shardring.refuse_settings() RETURNS bool
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RAISE feature_not_supported
    USING MESSAGE = 'row security would give other rows on the shards than in this session',
          DETAIL = 'A policy depends on a setting that has another value there, or on the role '
                   'that has logged in. Or row_security is off, as in a SECURITY DEFINER function.',
          HINT = 'Read the table in a new session, without SET. To give a role a setting, run '
                 'ALTER ROLE ... SET on every shard and in the gateway.';
END $$;
CALL shardring.permit('shardring.refuse_settings()', 'PUBLIC');

-- The values that the relation's policies would get for these settings; NULL if none is in force.
CREATE OR REPLACE FUNCTION shardring.export_settings(relation regclass, names text[]) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    reason text;
BEGIN
    IF NOT row_security_active(relation) THEN
        RETURN NULL;
    END IF;
    reason := (SELECT min(name) FROM unnest(names) AS name WHERE name LIKE '% %');
    IF reason IS NOT NULL THEN
        RAISE 'the gateway cannot apply the row security policies of %', relation
        USING ERRCODE = 'feature_not_supported', DETAIL = format('One of them %s.', reason),
              HINT = 'Change the policy, or read the table as a role that is under none.';
    END IF;
    PERFORM shardring.export_begin();
    RETURN jsonb_object_agg(wanted, CASE wanted
               WHEN 'search_path' THEN (SELECT reset_val FROM pg_settings WHERE name = wanted)
               ELSE current_setting(wanted, true) END)
      FROM unnest(names) AS wanted;
END $$;
CALL shardring.permit('shardring.export_settings(regclass, text[])', 'PUBLIC');

CREATE OR REPLACE VIEW shardring.gateway_rights AS
SELECT n.nspname::text AS schema, c.relname::text AS relation,
       has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE') AS may_read,
       row_security_active(c.oid) AS is_under_policies
  FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace;
CALL shardring.seal('shardring.gateway_rights', 'PUBLIC');

-- The owners of views and of SECURITY DEFINER functions, each with a table whose policies it is
-- under. The gateway has drawn conclusions from that, and ALTER ROLE or GRANT can change it.
CREATE OR REPLACE FUNCTION shardring.owners_under_policies() RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tables CONSTANT oid[] := ARRAY(SELECT oid FROM pg_class
                                    WHERE oid >= 16384 AND relrowsecurity AND relpersistence <> 't'
                                      AND (NOT relispartition OR shardring.is_used_by_code(oid)));
BEGIN
    IF tables <> '{}' THEN
        RETURN QUERY
        SELECT (r.oid, c.oid)::text FROM pg_roles r, pg_class c
         WHERE c.oid = ANY (tables) AND NOT (rolsuper OR rolbypassrls)
           AND (relforcerowsecurity OR NOT pg_has_role(r.oid, relowner, 'USAGE'))
           AND r.oid IN (SELECT relowner FROM pg_class
                          WHERE oid >= 16384 AND relkind IN ('v', 'm') AND relpersistence <> 't'
                         UNION SELECT proowner FROM pg_proc WHERE oid >= 16384 AND prosecdef
                                  AND pronamespace::regnamespace::text !~ '^pg_temp');
    END IF;
END $$;
CALL shardring.permit('shardring.owners_under_policies()', 'PUBLIC');

-- While the gateway is made

-- The settings that code depends on, as far as its words show. After SET ROLE a reader logs in to
-- the shards as another role, which has its own settings: session_authorization shows that.
CREATE OR REPLACE FUNCTION shardring.settings_in(code text) RETURNS SETOF text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $body$
    SELECT coalesce(lower(found[1]), 'reads a setting whose name is computed')
      FROM regexp_matches(code, $$current_setting"?\s*\(\s*(?:'+([\w$.]+)'+(?:::text)?\s*[,)])?$$,
                          'gi') AS found
    UNION ALL
    SELECT setting FROM (VALUES
        ('session_authorization', 'session_user|current_setting'),
        ('search_path', 'current_schemas?'),
        ('datestyle', 'date|timestamp(tz)?'),
        ('lc_time', 'to_char'), ('lc_numeric', 'to_char|to_number'), ('lc_monetary', 'money'),
        ('default_text_search_config', 'to_tsvector|\w*to_tsquery'),
        ('asks about its own session', 'show(?=\s+[\w."]+\s+into)|pg_settings|pg_stat_\w+|'
                                       'pg_backend_pid|inet_(client|server)_\w+|system_user')
    ) AS known(setting, words)
     WHERE code ~* format('\m(%s)\M', words)
$body$;
CALL shardring.permit('shardring.settings_in(text)', 'CURRENT_USER');

-- The settings that a shard must have as the reader's session does, for a table's policies to give
-- the same rows. An entry with a space is no setting, but a reason why that can never be known.
CREATE OR REPLACE FUNCTION shardring.describe_settings(relation regclass) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH used AS (
        SELECT r.*, p.proconfig, p.prosqlbody,
               coalesce(relname, proname) AS name, coalesce(relnamespace, pronamespace) AS schema,
               shardring.role_of(r.relation, (SELECT shardring.roles())) AS role,
               concat_ws(' ', pg_get_viewdef(r.relation),
                         CASE prokind WHEN 'f' THEN pg_get_functiondef(p.oid) END,
                         (SELECT string_agg(pg_get_expr(polqual, polrelid), ' ') FROM pg_policy
                           WHERE polrelid = r.relation AND polcmd IN ('r', '*'))) AS code
          FROM shardring.reached(relation::text) r
          LEFT JOIN pg_class c ON c.oid = r.relation LEFT JOIN pg_proc p ON p.oid = r.routine
    )
    SELECT ARRAY(
        SELECT unnest('{row_security,timezone}'::text[])
        UNION SELECT shardring.settings_in(code) FROM used
        -- A function looks up its names on the caller's path, and two schemas have one of them.
        UNION SELECT 'search_path'
               WHERE EXISTS (SELECT FROM used WHERE routine IS NOT NULL AND prosqlbody IS NULL
                                                AND concat(proconfig) !~ 'search_path=')
                 AND EXISTS (SELECT FROM used GROUP BY name HAVING min(schema) <> max(schema))
        UNION SELECT format('calls %s, which may run any query', routine::regprocedure)
                FROM used WHERE body IS NULL
        UNION SELECT format('reads %s, which is no reference table', other.relation::regclass)
                FROM used own, used other
               WHERE own.relation = describe_settings.relation AND own.role = 'reference'
                 AND other.role NOT IN ('reference', 'view')
        ORDER BY 1)
$$;
CALL shardring.permit('shardring.describe_settings(regclass)', 'CURRENT_USER');

-- The tables with row security that the code may read.
CREATE OR REPLACE FUNCTION shardring.secured_tables(code text) RETURNS SETOF regclass
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_class WHERE relrowsecurity) THEN
        RETURN QUERY
        SELECT DISTINCT c.oid::regclass
          FROM shardring.reached(code) r JOIN pg_class c ON c.oid = r.relation OR r.body IS NULL
         WHERE c.relrowsecurity;
    END IF;
END $$;
CALL shardring.permit('shardring.secured_tables(text)', 'CURRENT_USER');

CREATE OR REPLACE FUNCTION shardring.is_under_policies(role oid, tables regclass[]) RETURNS bool
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM pg_roles r, pg_class c
                WHERE r.oid = role AND c.oid = ANY (tables) AND NOT (rolsuper OR rolbypassrls)
                  AND (relforcerowsecurity OR NOT pg_has_role(role, relowner, 'USAGE')));
CALL shardring.permit('shardring.is_under_policies(oid, regclass[])', 'CURRENT_USER');

-- Why a function would give another result in the gateway, which runs it with the reader's rights;
-- NULL if it would not.
CREATE OR REPLACE FUNCTION shardring.routine_obstacle(f pg_proc) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $body$
DECLARE
    is_sql  CONSTANT bool := f.prolang = (SELECT oid FROM pg_language WHERE lanname = 'sql');
    called  CONSTANT text := shardring.call_of(f.oid);
    secured CONSTANT regclass[] := ARRAY(SELECT shardring.secured_tables(called)
                                          WHERE f.prosecdef OR is_sql);
    catches CONSTANT bool := f.prosrc ~* (
        $$\m(when|or)\s+(others|serialization_failure|transaction_rollback|feature_not_supported|$$
        || $$insufficient_privilege|syntax_error_or_access_rule_violation|connection_exception|$$
        || $$sqlclient_unable\w+|connection_failure|sqlstate\s+'(08|0A|40|42|SR)\w+)\M$$);
    reason  CONSTANT text := coalesce(
        'It uses ' || shardring.server_state_in(f) || ', which each database has for itself.',
        shardring.only_obstacle(concat(f.prosrc, pg_get_function_sqlbody(f.oid))));
    code    text; -- without the policies
BEGIN
    IF reason IS NOT NULL THEN
        RETURN reason;
    ELSIF catches AND EXISTS (
          SELECT FROM shardring.reached(called) LEFT JOIN pg_proc p ON p.oid = routine
           WHERE relation IS NOT NULL OR body IS NULL OR shardring.server_state_in(p) IS NOT NULL)
    THEN
        RETURN 'It catches the errors that the gateway gives in place of a wrong answer.';
    ELSIF NOT f.prosecdef AND secured = '{}' THEN
        RETURN NULL;
    END IF;
    SELECT string_agg(coalesce(body, (SELECT prosrc FROM pg_proc WHERE oid = routine)), ' ')
      INTO code FROM shardring.reached(called, secured::oid[])
     WHERE relation = ANY (secured) IS NOT TRUE;

    IF f.prosecdef AND shardring.is_under_policies(f.proowner, secured) THEN
        RETURN 'Its result depends on the row security policies of its owner.';
    ELSIF f.prosecdef AND code ~* ($$\m(current_user|current_role|(?<![".])user|$$
                                   || $$row_security_active)\M$$) THEN
        RETURN 'It asks which role it runs as, and here that is not its owner.';
    -- Settings are compared when a statement is planned, which here may be before the first runs.
    ELSIF is_sql AND secured <> '{}' AND code ~* $$\m(set_config|set|reset)\M$$ THEN
        RETURN 'It changes a setting, which the row security policies on the shards would not get.';
    END IF;
    RETURN NULL;
END $body$;
CALL shardring.permit('shardring.routine_obstacle(pg_proc)', 'CURRENT_USER');

-- `callers` are those of `readers` who may call it. It is left out if all roles may.
CREATE OR REPLACE FUNCTION shardring.describe_routine(routine pg_proc, readers text[]) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_strip_nulls(jsonb_build_object(
        'signature', routine.oid::regprocedure, 'name', routine.proname, 'schema', nspname,
        'arguments', pg_get_function_arguments(routine.oid),
        'result', pg_get_function_result(routine.oid),
        'reason', shardring.routine_obstacle(routine),
        'callers', CASE WHEN NOT has_function_privilege('public', routine.oid, 'EXECUTE')
                        THEN ARRAY(SELECT rolname FROM pg_roles r
                                    WHERE rolname = ANY (readers)
                                      AND has_function_privilege(r.oid, routine.oid, 'EXECUTE')
                                    ORDER BY 1) END))
      FROM pg_namespace WHERE oid = routine.pronamespace
$$;
CALL shardring.permit('shardring.describe_routine(pg_proc, text[])', 'CURRENT_USER');
