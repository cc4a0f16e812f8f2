-- The DDL for the log $1 of table number $2, named $3, whose identity has the column definitions
-- $4, the names $5, and the assignments $6 from the trigger's rows.
--
-- The log has no serial column, which would change the application's lastval(). Only the trigger
-- function can write to it, so only a role that can write the table can.
SELECT format($ddl$
    CREATE TABLE %1$s (%3$s, "shardring xid" xid8);
    ALTER TABLE %1$s REPLICA IDENTITY FULL;
    CREATE INDEX ON %1$s (%4$s);
    CREATE INDEX ON %1$s ("shardring xid");
    CALL shardring.seal(%1$L, %5$L);
    CREATE OR REPLACE FUNCTION shardring.note_%2$s() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS %6$L
$ddl$, $1::text, $2::int, $4::text, $5::text,
       (SELECT relowner::regrole FROM pg_class WHERE oid = $3::regclass),
       format($body$
    DECLARE
        before %1$s ;
        after  %1$s ;
    BEGIN
        BEGIN
            %2$s
        EXCEPTION WHEN undefined_column OR datatype_mismatch OR data_exception THEN
            RETURN NULL; -- the columns have changed, so the mover will start again
        END;
        before."shardring xid" := pg_current_xact_id();
        after."shardring xid" := before."shardring xid";
        IF TG_OP <> 'INSERT' THEN
            INSERT INTO %1$s VALUES (before.*);
        END IF;
        IF TG_OP = 'INSERT' OR (TG_OP = 'UPDATE' AND after <> before) THEN
            INSERT INTO %1$s VALUES (after.*);
        END IF;
        RETURN NULL;
    END
$body$, $1::text, $6::text));
