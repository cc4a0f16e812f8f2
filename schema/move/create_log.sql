-- The DDL for the log $1, and for the trigger functions that write to it. $2 lists the tables,
-- with the expressions on a row "t" that give its identity and its token.
--
-- The log has no serial column, which would change the application's lastval(). Only the trigger
-- functions can write to it, so only a role that can write a table can. They print an identity
-- under the mover's settings, whatever the writer's are. schema/shard/shapes.sql reads their
-- first line.
SELECT format($ddl$
    CREATE TABLE %1$s (xid xid8, table_id int, partition oid, token int8,
                       identity text[] COLLATE "C");
    ALTER TABLE %1$s REPLICA IDENTITY FULL;
    CREATE INDEX ON %1$s (xid);
    CREATE INDEX ON %1$s (partition, hash_array(identity));
    CALL shardring.seal(%1$L, 'CURRENT_USER');
$ddl$, $1::text) || coalesce(string_agg(format($ddl$
    CREATE OR REPLACE FUNCTION shardring.note_%s() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
    SET DateStyle FROM CURRENT SET IntervalStyle FROM CURRENT SET TimeZone FROM CURRENT
    SET extra_float_digits FROM CURRENT SET bytea_output FROM CURRENT SET lc_monetary FROM CURRENT
    AS %L;
$ddl$, id, format($body$
    -- %1$s takes the columns %3$s
    DECLARE
        before    text[] COLLATE "C";
        after     text[] COLLATE "C";
        old_token int8;
        new_token int8;
    BEGIN
        BEGIN
            DECLARE t ALIAS FOR OLD; BEGIN before := %4$s; old_token := %5$s; END;
            DECLARE t ALIAS FOR NEW; BEGIN after := %4$s; new_token := %5$s; END;
        EXCEPTION WHEN undefined_column OR datatype_mismatch THEN
            RETURN NULL; -- the columns have changed, so the mover will start again
        END;
        IF TG_OP <> 'INSERT' THEN
            INSERT INTO %1$s VALUES (pg_current_xact_id(), %2$s, TG_RELID, old_token, before);
        END IF;
        IF TG_OP = 'INSERT' OR (TG_OP = 'UPDATE' AND after <> before) THEN
            INSERT INTO %1$s VALUES (pg_current_xact_id(), %2$s, TG_RELID, new_token, after);
        END IF;
        RETURN NULL;
    END
$body$, $1::text, id, numbers, identity, token)), ''), '')
  FROM json_to_recordset($2) AS t(id int, numbers text, identity text, token text);
