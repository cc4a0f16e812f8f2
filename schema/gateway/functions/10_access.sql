-- Who may use what in the gateway's own schema, whatever default privileges have handed out. A
-- reader gets only what its statements use, and set_password.
DO $$
DECLARE
    schema   CONSTANT regnamespace := 'shardring';
    tables   CONSTANT name[] := '{omitted, gateway_ring, gateway_rights}';
    routines CONSTANT name[] := '{
        discard_plans, expected_settings, expected_tokens, home, may_read, misfit, money_can_travel,
        owns, pinned_ring, refuse, refuse_changed, refuse_stale, require_one_ring, session_settings,
        set_password, slot, slots, styles_can_travel, token}';
BEGIN
    EXECUTE string_agg(concat(format('REVOKE ALL ON %s FROM %s CASCADE;', object,
                                     shardring.grantees(acl, owner)),
                              'GRANT ' || privilege || ' ON ' || object || ' TO PUBLIC;'), '')
       FROM (SELECT 'SCHEMA shardring', nspacl, nspowner, 'USAGE'
               FROM pg_namespace WHERE oid = schema
             UNION ALL
             SELECT 'TABLE ' || oid::regclass, relacl, relowner,
                    CASE WHEN relname = ANY (tables) THEN 'SELECT' END
               FROM pg_class WHERE relnamespace = schema AND relkind IN ('r', 'v', 'f')
             UNION ALL
             SELECT 'ROUTINE ' || oid::regprocedure, proacl, proowner,
                    CASE WHEN proname = ANY (routines) THEN 'EXECUTE' END
               FROM pg_proc WHERE pronamespace = schema) AS own(object, acl, owner, privilege);
END $$;
