-- Making and dropping exports: the views through which the gateway reads a shard.
--
-- An export reads its relation through a function whose body is a string, and which the planner
-- inlines. So it depends on no table and no type, and is in the way of no schema change. The
-- reader needs the same privileges as for the relation itself.

CREATE OR REPLACE PROCEDURE shardring.make_export(relation jsonb, shard text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET check_function_bodies = off AS $body$
DECLARE
    r         record;
    selected  text;
    declared  text;
    condition text;
BEGIN
    SELECT * INTO r FROM jsonb_to_record(relation)
        AS r(name text, export name, columns jsonb, key text, fingerprint text, reads text[],
             settings text[]);

    SELECT string_agg(format(CASE WHEN as_text
                                  THEN 'CASE WHEN pg_catalog.num_nulls(%1$I) OPERATOR(pg_catalog.=)'
                                       ' 0 THEN pg_catalog.concat(%1$I) END, '
                                  ELSE '%I::%s, ' END, name, type), ''),
           string_agg(format('%I %s, ', name,
                             CASE WHEN as_text THEN 'text' ELSE concat_ws(' ', type, collated) END),
                      '')
      INTO selected, declared
      FROM jsonb_to_recordset(r.columns) AS c(name text, type text, as_text bool, collated text);

    -- The planner estimates "not among the others" well, and "among its own" badly.
    SELECT format(' AND (pg_catalog.isempty(shardring.export_others()) OR NOT '
                  'shardring.token(%I::%s) OPERATOR(pg_catalog.<@) shardring.export_others())',
                  name, type)
      INTO condition
      FROM jsonb_to_recordset(r.columns) AS c(name text, type text) WHERE name = r.key;

    EXECUTE format('CREATE FUNCTION shardring.%I(bool) RETURNS SETOF record '
                   'LANGUAGE sql STABLE AS %L', r.export, format(
        'SELECT %s %2$L::pg_catalog.text, shardring.export_tokens(%2$L), '
        'shardring.export_tokens(%2$L), shardring.refuse_ring(), '
        'shardring.export_settings(%3$L, %4$L), shardring.refuse_settings() '
        'FROM %3$s WHERE shardring.export_check(%3$L, %5$L, %6$L) %7$s',
        selected, shard, r.name, r.settings, r.fingerprint, r.reads, condition));

    -- The gateway asks for the column with the shard's name, so a wrong address is an error.
    EXECUTE format('CREATE VIEW shardring.%1$I WITH (security_invoker) AS '
                   'SELECT *, ''{}''::shardring.readers_setting[] AS shardring_session, '
                   'shardring.refuse_lock() AS shardring_refuse_lock %s '
                   'FROM shardring.%1$I(shardring.export_find(%3$L, %4$L)) '
                   'AS t(%5$s shardring_shard text, %6$I text, '
                   'shardring_tokens text, shardring_refuse_ring bool, '
                   'shardring_settings jsonb, shardring_refuse_settings bool)',
                   r.export,
                   CASE WHEN r.key IS NOT NULL THEN ', shardring.refuse_lock() AS ctid' END,
                   r.name, r.fingerprint, declared, 'shardring_tokens_of_' || shard);
    CALL shardring.permit(format('shardring.%I(bool)', r.export)::regprocedure, 'PUBLIC');
    CALL shardring.seal(format('shardring.%I', r.export)::regclass, 'PUBLIC');
END $body$;
CALL shardring.permit('shardring.make_export(jsonb, text)', 'CURRENT_USER');

-- `is_own` is false for one that was made while this database was another shard.
CREATE OR REPLACE FUNCTION shardring.exports() RETURNS TABLE (export name, is_own bool)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT proname, EXISTS (SELECT FROM pg_attribute, shardring.own
                             WHERE attrelid = to_regclass(format('shardring.%I', proname))
                               AND attname = 'shardring_tokens_of_' || shard)
      FROM pg_proc
     WHERE pronamespace = 'shardring'::regnamespace AND proname ~ '^export_[0-9a-f]{12}_'
$$;
CALL shardring.permit('shardring.exports()', 'PUBLIC');

-- Makes those of the described relations' exports that are missing. Nobody waits for that.
CREATE OR REPLACE PROCEDURE shardring.make_exports(relations jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
DECLARE
    shard    CONSTANT text := (SELECT shard FROM shardring.own);
    present  CONSTANT name[] := ARRAY(SELECT export FROM shardring.exports() WHERE is_own);
    relation jsonb;
BEGIN
    FOR relation IN SELECT r FROM jsonb_array_elements(relations) AS r
                     WHERE r ->> 'export' <> ALL (present) AND r ? 'export' LOOP
        EXECUTE format('DROP FUNCTION IF EXISTS shardring.%I CASCADE', relation ->> 'export');
        CALL shardring.make_export(relation, shard);
    END LOOP;
END $$;
CALL shardring.permit('shardring.make_exports(jsonb)', 'CURRENT_USER');

-- Drops all other exports. One that is being read stays until the next time.
CREATE OR REPLACE PROCEDURE shardring.drop_other_exports(relations jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning
SET lock_timeout = 10 AS $$
DECLARE
    old name;
BEGIN
    FOR old IN SELECT export FROM shardring.exports()
               EXCEPT SELECT (r ->> 'export')::name FROM jsonb_array_elements(relations) AS r LOOP
        BEGIN
            EXECUTE format('DROP FUNCTION shardring.%I CASCADE', old);
        EXCEPTION WHEN lock_not_available THEN
        END;
    END LOOP;
END $$;
CALL shardring.permit('shardring.drop_other_exports(jsonb)', 'CURRENT_USER');
