-- Keeping a reader to the rights that it has on the shards. The shards check those on tables. The
-- gateway runs the application's views and functions itself, and so has to check theirs.

-- Those of the settings that have a value in this session. A policy on a shard must get the same.
CREATE OR REPLACE FUNCTION shardring.expected_settings(names text[]) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN coalesce(jsonb_object_agg(name, value), '{}')
      FROM unnest(names) AS name,
           coalesce(current_setting(name, true), CASE name WHEN '?' THEN 'unknown' END) AS value
     WHERE value <> '';
END $$;

-- Fails unless a shard would let this role read the view, and give it the rows that it gets here.
-- There the view reads the `secured` tables with its owner's rights, and here with the reader's.
CREATE OR REPLACE FUNCTION shardring.may_read(view text, secured text[]) RETURNS bool
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name   text;
    parts  text[];
    rights record;
BEGIN
    PERFORM shardring.expected_tokens();
    FOREACH name IN ARRAY view || secured LOOP
        parts := parse_ident(name);
        SELECT * INTO rights FROM shardring.gateway_rights
         WHERE schema = parts[1] AND relation = parts[2];
        IF name = view AND rights.may_read IS NOT TRUE THEN
            RAISE insufficient_privilege USING MESSAGE = 'permission denied for view ' || view;
        ELSIF rights.is_under_policies THEN
            RAISE 'the gateway cannot read view % with the rights of its owner', view
            USING ERRCODE = 'feature_not_supported',
                  DETAIL = format('Row security on %s would hide rows from this role.', name),
                  HINT = 'Read the table itself, or make the view security_invoker.';
        END IF;
    END LOOP;
    RETURN true;
END $$;

-- A function that ran as its owner would use the owner's login on the shards.
CREATE OR REPLACE PROCEDURE shardring.secure_routine(routine jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    made    CONSTANT pg_proc := (SELECT p FROM pg_proc p WHERE oid = shardring.find_routine(routine));
    callers CONSTANT text := CASE WHEN routine ? 'callers'
        THEN (SELECT string_agg(quote_ident(rolname), ', ') FROM pg_roles
               WHERE routine -> 'callers' ? rolname) ELSE 'PUBLIC' END;
BEGIN
    IF pg_has_role(made.proowner, 'USAGE') IS NOT TRUE THEN
        RETURN;
    ELSIF routine ? 'reason' THEN
        CALL shardring.make_absent_routine(routine, routine ->> 'reason');
    END IF;
    IF made.prosecdef THEN
        EXECUTE format('ALTER ROUTINE %s SECURITY INVOKER', made.oid::regprocedure);
    END IF;
    EXECUTE format('REVOKE ALL ON ROUTINE %s FROM PUBLIC', made.oid::regprocedure);
    IF callers IS NOT NULL THEN
        EXECUTE format('GRANT EXECUTE ON ROUTINE %s TO %s', made.oid::regprocedure, callers);
    END IF;
END $$;
