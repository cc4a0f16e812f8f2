-- Who may use what in the gateway's own schema. A reader gets the functions that its statements
-- run, and none of the tables, whatever default privileges have handed out.
DO $$
DECLARE
    grantees CONSTANT text := (
        SELECT string_agg(DISTINCT ', ' || grantee::regrole::text, '')
          FROM pg_class c, aclexplode(relacl)
         WHERE relnamespace = 'shardring'::regnamespace AND grantee NOT IN (0, relowner));
BEGIN
    EXECUTE concat('REVOKE ALL ON shardring.built, shardring.logins, shardring.mapped, '
                   'shardring.omitted FROM PUBLIC', grantees);
END $$;
GRANT SELECT ON shardring.omitted TO PUBLIC;

REVOKE ALL ON ALL PROCEDURES IN SCHEMA shardring FROM PUBLIC;
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA shardring TO PUBLIC;
