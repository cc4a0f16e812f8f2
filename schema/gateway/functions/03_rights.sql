-- Keeping a reader to the rights that it has on the shards. The shards check those on tables. The
-- gateway runs the application's views and functions itself, and so has to check theirs.

-- Those of the settings that have a value in this session. A policy on a shard must get the same.
-- It has no SET clause, since search_path may be one of them.
CREATE OR REPLACE FUNCTION shardring.expected_settings(names text[]) RETURNS jsonb
LANGUAGE sql IMMUTABLE
RETURN (SELECT jsonb_strip_nulls(jsonb_object_agg(name, current_setting(name, true)))
          FROM unnest(names) AS name);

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

-- PUBLIC and the roles in an access list, but for its owner, as a list for REVOKE. Default
-- privileges may have put any role there.
CREATE OR REPLACE FUNCTION shardring.grantees(acl aclitem[], owner oid) RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT concat('PUBLIC', string_agg(DISTINCT ', ' || grantee::regrole::text, ''))
          FROM aclexplode(acl) WHERE grantee NOT IN (0, owner));

-- A function that ran as its owner would use the owner's login on the shards. So it runs as the
-- reader. With row_security off, a policy that would hide rows from the reader gives an error.
CREATE OR REPLACE PROCEDURE shardring.make_invoker(routine regprocedure)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('ALTER ROUTINE %s SECURITY INVOKER SET row_security = off', routine);
END $$;

-- Gives one of the application's functions to those who may call it on the shards.
CREATE OR REPLACE PROCEDURE shardring.secure_routine(routine jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    made    CONSTANT pg_proc := (SELECT p FROM pg_proc p
                                  WHERE oid = shardring.find_routine(routine));
    name    CONSTANT regprocedure := made.oid;
    callers CONSTANT text := CASE WHEN routine ? 'callers'
        THEN (SELECT string_agg(quote_ident(rolname), ', ') FROM pg_roles
               WHERE routine -> 'callers' ? rolname) ELSE 'PUBLIC' END;
BEGIN
    IF pg_has_role(made.proowner, 'USAGE') IS NOT TRUE THEN
        RETURN;
    ELSIF made.prosecdef THEN
        CALL shardring.make_invoker(name);
    END IF;
    EXECUTE format('REVOKE ALL ON ROUTINE %s FROM %s CASCADE', name,
                   shardring.grantees(made.proacl, made.proowner));
    IF routine ? 'reason' THEN
        CALL shardring.make_absent_routine(routine, routine ->> 'reason');
        -- If it could not be replaced, no reader gets it.
        IF (SELECT prosrc = made.prosrc FROM pg_proc WHERE oid = name) THEN
            RETURN;
        END IF;
    END IF;
    IF callers IS NOT NULL THEN
        EXECUTE format('GRANT EXECUTE ON ROUTINE %s TO %s', name, callers);
    END IF;
END $$;

-- The dump may have a function that the description lacks, such as one that was made in between.
CREATE OR REPLACE PROCEDURE shardring.secure_other_routines()
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    routine regprocedure;
BEGIN
    FOR routine IN SELECT p.oid FROM shardring.objects()
                     JOIN pg_proc p ON (p.tableoid, p.oid) = (class, id)
                    WHERE prosecdef AND object IN (SELECT unnest(made) FROM shardring.built) LOOP
        CALL shardring.make_invoker(routine);
    END LOOP;
END $$;
