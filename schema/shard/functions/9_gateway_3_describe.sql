-- Describing the application's relations and functions, for the gateway to be made from.

CREATE OR REPLACE FUNCTION shardring.is_applications(class oid, object oid, schema oid) RETURNS bool
LANGUAGE sql STABLE
RETURN object >= 16384
       AND (SELECT nspname !~ '^(pg_|information_schema$|shardring$)' FROM pg_namespace
             WHERE oid = schema)
       AND NOT EXISTS (SELECT FROM pg_depend
                        WHERE (classid, objid, deptype) = (class, object, 'e'));
CALL shardring.permit('shardring.is_applications(oid, oid, oid)', 'CURRENT_USER');

CREATE OR REPLACE FUNCTION shardring.gateway_relations() RETURNS SETOF regclass
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT oid FROM pg_class
     WHERE oid >= 16384 AND relkind IN ('r', 'p', 'f', 'v', 'm') AND NOT relispartition
       AND shardring.is_applications(tableoid, oid, relnamespace);
END;
CALL shardring.permit('shardring.gateway_relations()', 'CURRENT_USER');

-- While this stays the same, so does the description. It is much quicker to get.
CREATE OR REPLACE FUNCTION shardring.gateway_survey() RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT md5(concat(
        shardring.code_fingerprint(),
        ARRAY(SELECT (shardring.columns_fingerprint(r),
                      ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = r ORDER BY attnum))
                FROM shardring.gateway_relations() AS r ORDER BY r),
        ARRAY(SELECT oid FROM pg_constraint WHERE contypid >= 16384 ORDER BY oid),
        ARRAY(SELECT (objoid, objsubid, description) FROM pg_description
               WHERE objoid >= 16384 ORDER BY 1)))
$$;
CALL shardring.permit('shardring.gateway_survey()', 'CURRENT_USER');

-- postgres_fdw sends a shard no condition on a type that is not built in. So such a column only
-- has to travel, as text, and no export depends on its type. A key gets its domain's base type.
CREATE OR REPLACE FUNCTION shardring.describe_columns(relation oid, key int) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE typed(number, type, modifier) AS (
        SELECT attnum, atttypid, atttypmod FROM pg_attribute
         WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped
        UNION ALL
        SELECT number, typbasetype, typtypmod
          FROM typed JOIN pg_type ON oid = type WHERE number = key AND typtype = 'd'
    )
    SELECT coalesce(jsonb_agg(jsonb_strip_nulls(jsonb_build_object(
               'name', attname, 'type', format_type(type, modifier), 'as_text', type >= 10000,
               'collated', 'COLLATE ' || nullif(attcollation, t.typcollation)::regcollation))
               ORDER BY number), '[]')
      FROM typed JOIN pg_type t ON t.oid = type
      JOIN pg_attribute ON attrelid = relation AND attnum = number
     WHERE NOT (number = key AND typtype = 'd') OR key IS NULL
$$;
CALL shardring.permit('shardring.describe_columns(oid, int)', 'CURRENT_USER');

-- Whether any one shard has a view's rows, whatever the reader's settings. That holds if it reads
-- only reference tables, and it is materialized or all that it calls is immutable.
CREATE OR REPLACE FUNCTION shardring.is_whole_view(view regclass, roles jsonb) RETURNS bool
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT shardring.reach(view::text, roles, false) IS NULL
       AND ((SELECT relkind = 'm' FROM pg_class WHERE oid = view) OR NOT EXISTS (
            SELECT FROM shardring.reached(view::text) r JOIN pg_class c ON c.oid = r.relation
              LEFT JOIN pg_rewrite w ON w.ev_class = c.oid AND w.ev_type = '1' AND c.relkind = 'v'
             WHERE c.relrowsecurity OR ev_action::text ~ '{(SQLVALUEFUNCTION|COERCEVIAIO|JSON|XML)'
                OR EXISTS (SELECT FROM pg_proc WHERE provolatile <> 'i' AND oid IN (
                           SELECT shardring.oids_in(ev_action::text,
                                                    '(?:op)?funcid|aggfnoid|winfnoid')))))
$$;
CALL shardring.permit('shardring.is_whole_view(regclass, jsonb)', 'CURRENT_USER');

-- The gateway's server may be newer, and reserve more words.
CREATE OR REPLACE FUNCTION shardring.quoted_query(view oid) RETURNS text
LANGUAGE sql STABLE SET quote_all_identifiers = on RETURN rtrim(pg_get_viewdef(view), ';');
CALL shardring.permit('shardring.quoted_query(oid)', 'CURRENT_USER');

-- A relation's `kind` says where the gateway gets its rows:
--   sharded  from the export on each shard
--   whole    from the export on one shard
--   view     from its query, which the gateway runs
--   absent   nowhere, for a `reason`
CREATE OR REPLACE FUNCTION shardring.describe_relation(relation regclass, roles jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    class   CONSTANT pg_class := (SELECT c FROM pg_class c WHERE oid = relation);
    role    CONSTANT text := roles -> relation::oid::text ->> 'role';
    key     CONSTANT int := roles -> relation::oid::text ->> 'key';
    secured regclass[];
    facts   jsonb := jsonb_build_object(
        'name', relation, 'schema', (parse_ident(relation::text))[1], 'relation', class.relname,
        'columns', shardring.describe_columns(relation, key));
BEGIN
    IF role IN ('sharded', 'reference')
       OR class.relkind IN ('v', 'm') AND shardring.is_whole_view(relation, roles) THEN
        facts := facts || jsonb_build_object(
            'kind', CASE role WHEN 'sharded' THEN role ELSE 'whole' END,
            'key', (SELECT attname FROM pg_attribute WHERE attrelid = relation AND attnum = key),
            'fingerprint', shardring.columns_fingerprint(relation),
            'reads', CASE class.relkind WHEN 'v' THEN ARRAY(
                              SELECT DISTINCT r.relation::regclass::text
                                FROM shardring.reached(describe_relation.relation::text) r
                               WHERE r.relation IS NOT NULL ORDER BY 1)
                          ELSE ARRAY[relation::text] END,
            'settings', CASE WHEN class.relrowsecurity THEN shardring.describe_settings(relation)
                             ELSE '{}' END);
        RETURN facts || jsonb_build_object(
            'export', format('export_%s_%s', left(md5(facts::text), 12), class.relname)::name);
    ELSIF class.relkind NOT IN ('v', 'm') THEN
        RETURN facts || jsonb_build_object(
            'kind', 'absent',
            'reason', CASE role WHEN 'local' THEN 'It is a local table: each shard has its own rows.'
                                WHEN 'unregistered' THEN 'It is not registered.'
                                ELSE 'It is a foreign table.' END,
            'hint', CASE role WHEN 'unregistered' THEN 'Register it with `shardctl table add`.'
                              ELSE 'Read it with `shardctl sql --all --per-shard`.' END);
    END IF;

    -- The gateway runs every view with the reader's rights, where one database uses the owner's.
    secured := ARRAY(SELECT shardring.secured_tables(relation::text)
                      WHERE NOT EXISTS (SELECT FROM pg_options_to_table(class.reloptions)
                                         WHERE CASE option_name WHEN 'security_invoker'
                                               THEN option_value::bool END));
    RETURN facts || CASE WHEN shardring.is_under_policies(class.relowner, secured)
        THEN jsonb_build_object(
            'kind', 'absent', 'reason', 'Its rows depend on the row security policies of its owner.',
            'hint', 'Make it a security_invoker view.')
        ELSE jsonb_build_object(
            'kind', 'view', 'query', shardring.quoted_query(relation),
            'secured', ARRAY(SELECT t::text FROM unnest(secured) AS t ORDER BY 1)) END;
END $$;
CALL shardring.permit('shardring.describe_relation(regclass, jsonb)', 'CURRENT_USER');

CREATE OR REPLACE FUNCTION shardring.describe_for_gateway(readers text[]) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    roles CONSTANT jsonb := shardring.roles();
BEGIN
    RETURN jsonb_build_object(
        'relations', ARRAY(SELECT shardring.describe_relation(r, roles)
                             FROM shardring.gateway_relations() AS r ORDER BY r::text COLLATE "C"),
        'routines', ARRAY(SELECT shardring.describe_routine(p, readers) FROM pg_proc p
                           WHERE oid >= 16384
                             AND prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)
                             AND shardring.is_applications(tableoid, oid, pronamespace)
                           ORDER BY oid::regprocedure::text COLLATE "C"));
END $$;
CALL shardring.permit('shardring.describe_for_gateway(text[])', 'CURRENT_USER');
