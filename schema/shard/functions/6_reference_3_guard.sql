-- What keeps one shard from committing a change to a reference table that the others cannot get.

CALL shardring.seal('shardring.reference', 'CURRENT_USER');
CALL shardring.seal('shardring.captured', 'CURRENT_USER');
CALL shardring.seal('shardring.commit_checks', 'CURRENT_USER');

CREATE OR REPLACE FUNCTION shardring.reference_is_capturing() RETURNS bool
LANGUAGE sql
RETURN EXISTS (SELECT FROM shardring.reference
                WHERE writer = pg_current_xact_id() AND tally IS NOT NULL);
CALL shardring.permit('shardring.reference_is_capturing()', 'CURRENT_USER');

CREATE OR REPLACE FUNCTION shardring.reference_refuse(what text, why text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE 'cannot %', what
    USING ERRCODE = 'SR003', DETAIL = why,
          HINT = 'Send an INSERT, UPDATE or DELETE through `shardctl sql --reference` or '
                 'shardring_write_reference().';
END $$;
CALL shardring.permit('shardring.reference_refuse(text, text)', 'CURRENT_USER');

-- Rises with each row that this transaction writes to a table.
CREATE OR REPLACE FUNCTION shardring.tally(relation oid) RETURNS int8
LANGUAGE sql
RETURN pg_stat_get_xact_tuples_inserted(relation) + pg_stat_get_xact_tuples_updated(relation)
       + pg_stat_get_xact_tuples_deleted(relation);
CALL shardring.permit('shardring.tally(oid)', 'CURRENT_USER');

-- The trigger of reference tables, which fires once the cluster is split. It fires when a statement
-- has written all its rows, so the table's tally tells one statement from the next.
CREATE OR REPLACE FUNCTION shardring.guard_reference() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF TG_OP = 'TRUNCATE' OR NOT shardring.reference_is_capturing() THEN
        PERFORM shardring.reference_refuse(
            format('write to reference table %s on one shard alone', TG_RELID::regclass),
            'Reference tables are identical on every shard.');
    END IF;
    INSERT INTO shardring.captured
    VALUES (TG_RELID, shardring.tally(TG_RELID), nullif(format('%s', OLD), ''),
            nullif(format('%s', NEW), ''));
    RETURN NULL;
END $$;
-- Whoever could attach it to a table of their own could have its rows signed. The owners of
-- reference tables need it to add partitions.
CALL shardring.permit('shardring.guard_reference()', 'CURRENT_USER');
DO $$
DECLARE
    owner regrole;
BEGIN
    FOR owner IN SELECT relowner FROM pg_trigger JOIN pg_class c ON c.oid = tgrelid
                  WHERE tgname = 'shardring_reference' AND tgparentid = 0
                    AND NOT has_function_privilege(relowner, tgfoid, 'EXECUTE') LOOP
        EXECUTE format('GRANT EXECUTE ON FUNCTION shardring.guard_reference() TO %s', owner);
    END LOOP;
END $$;

-- Fails the commit of a transaction that has captured rows and not signed them.
--
-- SET CONSTRAINTS also fires a deferred trigger, and routers run that before they sign. A probe
-- tells the two apart: only after SET CONSTRAINTS does it fire at once. The check is then deferred
-- again.
CREATE OR REPLACE FUNCTION shardring.reference_require_signature() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM shardring.commit_checks;
    IF NEW.is_probe OR NOT shardring.reference_is_capturing() THEN
        RETURN NULL;
    END IF;
    INSERT INTO shardring.commit_checks VALUES (true);
    IF NOT EXISTS (SELECT FROM shardring.commit_checks) THEN
        SET CONSTRAINTS shardring.require_signature DEFERRED;
        INSERT INTO shardring.commit_checks VALUES (false);
    ELSIF EXISTS (SELECT FROM shardring.captured) THEN
        PERFORM shardring.reference_refuse('commit a reference write on one shard alone',
                                           'It has not been signed for the other shards.');
    ELSE
        UPDATE shardring.reference SET tally = NULL; -- later triggers cannot write either
    END IF;
    RETURN NULL;
END $$;
CALL shardring.permit('shardring.reference_require_signature()', 'CURRENT_USER');

DROP TRIGGER IF EXISTS require_signature ON shardring.commit_checks;
CREATE CONSTRAINT TRIGGER require_signature AFTER INSERT ON shardring.commit_checks
INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION shardring.reference_require_signature();
ALTER TABLE shardring.commit_checks ENABLE ALWAYS TRIGGER require_signature;
