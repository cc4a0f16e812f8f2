-- A reader's rights: what a shard tells the gateway of grants and of row security.

CREATE OR REPLACE FUNCTION shardring.refuse_settings() RETURNS bool
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RAISE feature_not_supported
    USING MESSAGE = 'a row security policy reads a setting, which the gateway cannot pass on',
          DETAIL = 'The shards would use another value than this session has.',
          HINT = 'RESET it here, and give it to the role on every shard: ALTER ROLE ... SET.';
END $$;
CALL shardring.permit('shardring.refuse_settings()', 'PUBLIC');

-- The values that the relation's policies would get for these settings; NULL if none is in force.
CREATE OR REPLACE FUNCTION shardring.export_settings(relation regclass, names text[]) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM shardring.export_begin();
    RETURN jsonb_object_agg(name, current_setting(name, true))
      FROM unnest(names) AS name WHERE row_security_active(relation);
END $$;
CALL shardring.permit('shardring.export_settings(regclass, text[])', 'PUBLIC');

CREATE OR REPLACE VIEW shardring.gateway_rights AS
SELECT n.nspname::text AS schema, c.relname::text AS relation,
       has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE') AS may_read,
       row_security_active(c.oid) AS is_under_policies
  FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace;
CALL shardring.seal('shardring.gateway_rights', 'PUBLIC');

-- The settings that a table's policies may read. "?" stands for one whose name is computed.
CREATE OR REPLACE FUNCTION shardring.describe_settings(relation regclass) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $body$
    SELECT ARRAY(
        SELECT DISTINCT coalesce(lower(found[1]), '?')
          FROM shardring.reached(relation::text) r, LATERAL (
               SELECT pg_get_expr(polqual, polrelid) FROM pg_policy
                WHERE polrelid = r.relation AND polcmd IN ('r', '*')
               UNION ALL SELECT pg_get_viewdef(r.relation)
               UNION ALL SELECT pg_get_functiondef(oid) FROM pg_proc
                          WHERE oid = r.routine AND prokind = 'f') AS code(text),
               regexp_matches(text, $$current_setting"?\s*\(\s*(?:'+([\w$.]+)'+(?:::text)?\s*[,)])?$$,
                              'gi') AS found
         WHERE (SELECT relrowsecurity FROM pg_class WHERE oid = describe_settings.relation)
         ORDER BY 1)
$body$;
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

-- The gateway runs every function with the reader's rights too. `callers` are those of `readers`
-- who may call it, and get its owner's rows; NULL stands for all roles.
CREATE OR REPLACE FUNCTION shardring.describe_routine(routine pg_proc, readers text[]) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_strip_nulls(jsonb_build_object(
        'signature', routine.oid::regprocedure, 'name', routine.proname, 'schema', n.nspname,
        'arguments', pg_get_function_arguments(routine.oid),
        'result', pg_get_function_result(routine.oid),
        'reason', CASE WHEN shardring.is_under_policies(routine.proowner, secured)
                       THEN 'Its result depends on the row security policies of its owner.' END,
        'callers', CASE WHEN secured <> '{}'
                             OR NOT has_function_privilege('public', routine.oid, 'EXECUTE')
                        THEN ARRAY(SELECT rolname FROM pg_roles r
                                    WHERE rolname = ANY (readers)
                                      AND has_function_privilege(r.oid, routine.oid, 'EXECUTE')
                                      AND NOT shardring.is_under_policies(r.oid, secured)
                                    ORDER BY 1) END))
      FROM pg_namespace n, LATERAL (
           SELECT ARRAY(SELECT shardring.secured_tables(shardring.call_of(routine.oid))
                         WHERE routine.prosecdef) OFFSET 0) AS tables(secured)
     WHERE n.oid = routine.pronamespace
$$;
CALL shardring.permit('shardring.describe_routine(pg_proc, text[])', 'CURRENT_USER');
