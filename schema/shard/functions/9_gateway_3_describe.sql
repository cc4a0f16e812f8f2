-- Describing the application's relations and functions, for the gateway to be made from.

-- Whether an object is the application's. A schema that the operator may not use is a provider's.
CREATE OR REPLACE FUNCTION shardring.is_applications(class oid, object oid, schema oid) RETURNS bool
LANGUAGE sql STABLE
RETURN object >= 16384 AND has_schema_privilege(schema, 'USAGE')
       AND (SELECT nspname !~ '^(pg_|information_schema$|shardring$)' FROM pg_namespace
             WHERE oid = schema)
       AND NOT EXISTS (SELECT FROM pg_depend
                        WHERE (classid, objid, deptype) = (class, object, 'e'));
CALL shardring.permit('shardring.is_applications(oid, oid, oid)', 'CURRENT_USER');

-- True of the application's relations. True of an extension's table that is registered, or of
-- which pg_dump would save some rows.
CREATE OR REPLACE FUNCTION shardring.has_applications_rows(class pg_class) RETURNS bool
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    relation  CONSTANT regclass := class.oid;
    condition CONSTANT text := (SELECT extcondition[array_position(extconfig, class.oid)]
                                  FROM pg_extension WHERE class.oid = ANY (extconfig));
    has_rows  bool := false;
BEGIN
    IF shardring.is_applications('pg_class'::regclass, relation, class.relnamespace) THEN
        RETURN true;
    ELSIF class.relkind NOT IN ('r', 'p') OR NOT has_schema_privilege(class.relnamespace, 'USAGE')
    THEN
        RETURN false;
    ELSIF parse_ident(relation::text) IN (SELECT parse_ident(name) FROM shardring.tables) THEN
        RETURN true;
    ELSIF condition IS NOT NULL AND has_table_privilege(relation, 'SELECT') THEN
        EXECUTE format(E'SELECT EXISTS (SELECT FROM %s %s\n)', relation, condition) INTO has_rows;
    END IF;
    RETURN has_rows;
END $$;
CALL shardring.permit('shardring.has_applications_rows(pg_class)', 'CURRENT_USER');

CREATE OR REPLACE FUNCTION shardring.gateway_relations() RETURNS SETOF regclass
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT oid FROM pg_class c
     WHERE oid >= 16384 AND relkind IN ('r', 'p', 'f', 'v', 'm')
       AND (NOT relispartition OR shardring.is_used_by_code(oid))
       AND shardring.has_applications_rows(c);
END;
CALL shardring.permit('shardring.gateway_relations()', 'CURRENT_USER');

-- While this stays the same, so does the description. It is much quicker to get.
CREATE OR REPLACE FUNCTION shardring.gateway_survey() RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT md5(concat(
        shardring.functions_release(), shardring.functions_fingerprint(),
        shardring.code_fingerprint(),
        ARRAY(SELECT (r, shardring.root_of(r), shardring.columns_fingerprint(r),
                      ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = r ORDER BY attnum))
                FROM shardring.gateway_relations() AS r ORDER BY r),
        ARRAY(SELECT object FROM shardring.accepted WHERE kind = 'materialized-view' ORDER BY 1),
        ARRAY(SELECT (objoid, objsubid, description) FROM pg_description
               WHERE objoid >= 16384 ORDER BY 1)))
$$;
CALL shardring.permit('shardring.gateway_survey()', 'CURRENT_USER');

-- postgres_fdw sends a shard no condition on a type that is not built in. So such a column only
-- has to travel, as text, and no export depends on its type.
--
-- A key gets its domain's base type, unless a query would then get another function or operator.
CREATE OR REPLACE FUNCTION shardring.describe_columns(relation oid, key int) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE typed(number, type, modifier, depth) AS (
        SELECT attnum, atttypid, atttypmod, 0 FROM pg_attribute
         WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped
        UNION ALL
        SELECT number, typbasetype, typtypmod, depth + 1
          FROM typed JOIN pg_type t ON oid = type
         WHERE number = key AND typtype = 'd' AND NOT EXISTS (
               SELECT FROM pg_proc p
                WHERE oid >= 16384 AND proargtypes::oid[] && ARRAY[type, t.typarray]
                  AND (EXISTS (SELECT FROM pg_proc WHERE proname = p.proname AND oid <> p.oid)
                       OR p.oid IN (SELECT oprcode FROM pg_operator)))
    )
    SELECT coalesce(jsonb_agg(jsonb_strip_nulls(jsonb_build_object(
               'name', attname, 'type', format_type(type, modifier), 'as_text', type >= 10000,
               'collated', 'COLLATE ' || nullif(attcollation, t.typcollation)::regcollation))
               ORDER BY number), '[]')
      FROM (SELECT DISTINCT ON (number) * FROM typed ORDER BY number, depth DESC) AS last
      JOIN pg_type t ON t.oid = type
      JOIN pg_attribute ON attrelid = relation AND attnum = number
$$;
CALL shardring.permit('shardring.describe_columns(oid, int)', 'CURRENT_USER');

-- An export and a foreign table have some columns of their own, and postgres_fdw reads only the
-- first line of a shard's plan.
CREATE OR REPLACE FUNCTION shardring.export_obstacle(relation oid) RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT CASE WHEN count(*) > 1590 THEN 'It has more than 1590 columns.'
                    WHEN relation::regclass::text ~ '\n' THEN 'Its name has a line break.'
                    ELSE 'The gateway needs the name of its column ' || min(quote_ident(attname))
                         FILTER (WHERE attname ~ '^(shardring_|(ctid|tableoid|[cx]m(in|ax))$)')
                         || ' for itself.' END
          FROM pg_attribute WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped);
CALL shardring.permit('shardring.export_obstacle(oid)', 'CURRENT_USER');

-- The relations that a view's own query reads, and the functions that it calls. Each row has one of
-- the two. pg_depend lacks those that are built in.
CREATE OR REPLACE FUNCTION shardring.used_by(view oid) RETURNS TABLE (relation oid, routine oid)
LANGUAGE sql STABLE ROWS 5
BEGIN ATOMIC
    SELECT used.* FROM pg_rewrite, LATERAL (
           SELECT id, NULL::oid FROM shardring.oids_in(ev_action::text, 'relid') AS id
            WHERE id NOT IN (view, 0)
           UNION ALL
           SELECT NULL, unnest(array_remove(ARRAY[id, aggtransfn::oid, aggfinalfn::oid], 0::oid))
             FROM shardring.oids_in(ev_action::text, '(?:op)?funcid|aggfnoid|winfnoid') AS id
             LEFT JOIN pg_aggregate ON aggfnoid = id) AS used
     WHERE ev_class = view AND ev_type = '1';
END;
CALL shardring.permit('shardring.used_by(oid)', 'CURRENT_USER');

-- Whether any one shard has a view's rows, whatever the reader's settings. That holds if it reads
-- only reference tables, and all that it calls is immutable. jsonb_object_agg only says that it is.
CREATE OR REPLACE FUNCTION shardring.is_whole_view(view regclass, roles jsonb) RETURNS bool
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT shardring.reach(view::text, roles, false) IS NULL AND NOT EXISTS (
           SELECT FROM shardring.reached(view::text) r JOIN pg_class c ON c.oid = r.relation
             LEFT JOIN pg_rewrite w ON w.ev_class = c.oid AND w.ev_type = '1' AND c.relkind = 'v'
            WHERE c.relrowsecurity
               OR ev_action::text ~ '{(SQLVALUEFUNCTION|COERCEVIAIO|ROWCOMPARE|JSON|XML)'
               OR EXISTS (SELECT FROM shardring.used_by(ev_class) u
                           WHERE (SELECT provolatile <> 'i' OR proname ^@ 'jsonb_object_agg'
                                    FROM pg_proc WHERE oid = u.routine)
                              OR (SELECT relkind = 'S' FROM pg_class WHERE oid = u.relation)))
$$;
CALL shardring.permit('shardring.is_whole_view(regclass, jsonb)', 'CURRENT_USER');

-- What a materialized view may be made from that is not the same on every shard; NULL if nothing.
-- It does not go by words, since a column that has a table's name would cost the reader the view.
CREATE OR REPLACE FUNCTION shardring.stored_reach(view oid, roles jsonb) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE used(relation, routine) AS (
        SELECT * FROM shardring.used_by(view)
        UNION
        SELECT next.* FROM used, shardring.used_by(used.relation) AS next
    )
    SELECT min(CASE WHEN routine IS NOT NULL THEN shardring.routine_reach(routine, roles)
                    WHEN role = 'reference'
                    THEN shardring.reach(shardring.relation_code(relation), roles, false)
                    WHEN role <> 'view' THEN 'table ' || relation::regclass END)
      FROM used, shardring.role_of(relation, roles) AS role
$$;
CALL shardring.permit('shardring.stored_reach(oid, jsonb)', 'CURRENT_USER');

-- The name of that relation or function, if it would tell of the gateway's own database there.
CREATE OR REPLACE FUNCTION shardring.server_state(relation oid, routine oid) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT proname || '()' FROM pg_proc
     WHERE oid = routine AND oid < 16384 AND provolatile <> 'i'
       AND (shardring.asks_server(proname || '(') OR proname = 'nextval')
    UNION ALL
    SELECT oid::regclass::text FROM pg_class c
     WHERE oid = relation AND relname !~ '^pg_timezone_' AND NOT shardring.has_applications_rows(c)
$$;
CALL shardring.permit('shardring.server_state(oid, oid)', 'CURRENT_USER');

-- One such name among the words of a function; NULL if it has none. With EXECUTE its strings count
-- too. A setting that it makes is the reader's own, as in one database.
CREATE OR REPLACE FUNCTION shardring.server_state_in(f pg_proc) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $body$
    WITH words AS MATERIALIZED (
        SELECT DISTINCT word, is_call
          FROM concat_ws(' ', pg_get_expr(f.proargdefaults, 0), f.prosrc,
                         pg_get_function_sqlbody(f.oid)) AS source,
               shardring.code_of(source) AS code,
               shardring.names_in(CASE WHEN code ~* $$\mexecute\M$$ THEN source ELSE code END)
         WHERE f.prolang NOT IN (SELECT oid FROM pg_language WHERE lanname IN ('c', 'internal'))
    )
    SELECT min(shardring.server_state(relation, routine)) FROM (
        SELECT c.oid, NULL::oid FROM words JOIN pg_class c ON relname = word
         WHERE c.oid < 16384 AND relkind IN ('r', 'v')
           AND (relnamespace = 'pg_catalog'::regnamespace
                OR 'information_schema' IN (SELECT word FROM words))
        UNION ALL
        SELECT NULL, p.oid FROM words JOIN pg_proc p ON proname = word
         WHERE is_call AND word <> 'set_config') AS used(relation, routine)
$body$;
CALL shardring.permit('shardring.server_state_in(pg_proc)', 'CURRENT_USER');

-- Why the gateway cannot run that SQL, if it has ONLY before a partitioned table. There the table
-- is a view, and would give all of its rows.
CREATE OR REPLACE FUNCTION shardring.only_obstacle(sql text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $body$
    SELECT 'It has ONLY before the partitioned table ' || min(oid::regclass::text) || '.'
      FROM shardring.mentions_in(shardring.code_of(sql)), shardring.names_in(written)
      JOIN pg_class ON relname = word AND relkind = 'p'
     WHERE sql ~* $$\monly\M$$ AND is_only
$body$;
CALL shardring.permit('shardring.only_obstacle(text)', 'CURRENT_USER');

-- The gateway's server may be newer, and reserve more words. It may have other settings too.
CREATE OR REPLACE FUNCTION shardring.quoted_query(view oid) RETURNS text
LANGUAGE sql STABLE SET quote_all_identifiers = on
SET DateStyle = ISO SET IntervalStyle = postgres SET extra_float_digits = 3
RETURN rtrim(pg_get_viewdef(view), ';');
CALL shardring.permit('shardring.quoted_query(oid)', 'CURRENT_USER');

CREATE OR REPLACE FUNCTION shardring.describe_absent(reason text, hint text) RETURNS jsonb
LANGUAGE sql STABLE RETURN jsonb_build_object('kind', 'absent', 'reason', reason, 'hint', hint);
CALL shardring.permit('shardring.describe_absent(text, text)', 'CURRENT_USER');

-- A view that the gateway runs. It does so with the reader's rights, not with the owner's.
CREATE OR REPLACE FUNCTION shardring.describe_view(class pg_class) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    options CONSTANT text[] := ARRAY(SELECT option_name FROM pg_options_to_table(class.reloptions)
                                      WHERE CASE WHEN option_name ^@ 'security_'
                                                 THEN option_value::bool END);
    secured CONSTANT regclass[] := ARRAY(SELECT shardring.secured_tables(class.oid::regclass::text)
                                          WHERE 'security_invoker' <> ALL (options));
    state   CONSTANT text := (SELECT min(shardring.server_state(relation, routine))
                                FROM shardring.used_by(class.oid));
    query   CONSTANT text := shardring.quoted_query(class.oid);
    reason  CONSTANT text := coalesce(
        'It uses ' || state || ', which each database has for itself.',
        shardring.only_obstacle(query));
BEGIN
    IF reason IS NOT NULL THEN
        RETURN shardring.describe_absent(reason, 'Read it with `shardctl sql --all --per-shard`.');
    ELSIF shardring.is_under_policies(class.relowner, secured) THEN
        RETURN shardring.describe_absent(
            'Its rows depend on the row security policies of its owner.',
            'Make it a security_invoker view.');
    END IF;
    RETURN jsonb_build_object(
        'kind', 'view', 'query', query, 'is_barrier', 'security_barrier' = ANY (options),
        'secured', ARRAY(SELECT t::text FROM unnest(secured) AS t ORDER BY 1));
END $$;
CALL shardring.permit('shardring.describe_view(pg_class)', 'CURRENT_USER');

-- Why a table or a materialized view gets no export; NULL if it gets one.
CREATE OR REPLACE FUNCTION shardring.describe_obstacle(class pg_class, roles jsonb) RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT shardring.describe_absent(reason, hint)
      FROM (SELECT roles -> class.oid::text ->> 'role') AS r(role), LATERAL (VALUES
           (1, CASE role WHEN 'local' THEN 'It is a local table: each shard has its own rows.' END,
            'Read it with `shardctl sql --all --per-shard`.'),
           (2, CASE role WHEN 'unregistered' THEN 'It is not registered.' END,
            'Register it with `shardctl table add`.'),
           (3, CASE class.relkind WHEN 'f' THEN 'It is a foreign table.' END,
            'Read it with `shardctl sql --all --per-shard`.'),
           (4, 'It is a materialized view that may use '
               || CASE class.relkind WHEN 'm' THEN shardring.stored_reach(class.oid, roles) END
               || ', so each shard has stored other rows.',
            'Make a plain view with its query. That gives the present rows of all shards.'),
           (5, shardring.export_obstacle(class.oid), 'Change that with `shardctl ddl`.')
           ) AS obstacle(rank, reason, hint)
     WHERE reason IS NOT NULL ORDER BY rank LIMIT 1
$$;
CALL shardring.permit('shardring.describe_obstacle(pg_class, jsonb)', 'CURRENT_USER');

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
    other   jsonb;
    facts   jsonb := jsonb_build_object(
        'name', relation, 'schema', (parse_ident(relation::text))[1], 'relation', class.relname,
        'columns', shardring.describe_columns(relation, key));
BEGIN
    -- No shard has stored that view's rows. The operator has accepted the present ones instead.
    IF class.relkind = 'm' AND shardring.stored_reach(relation, roles) IS NOT NULL
       AND ('materialized-view', relation::text) IN (SELECT kind, object FROM shardring.accepted)
    THEN
        other := shardring.describe_view(class);
    ELSIF class.relkind <> 'v' THEN
        other := shardring.describe_obstacle(class, roles);
    ELSIF shardring.export_obstacle(relation) IS NOT NULL
          OR NOT shardring.is_whole_view(relation, roles) THEN
        other := shardring.describe_view(class);
    END IF;
    IF other IS NOT NULL THEN
        RETURN facts || other;
    END IF;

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
    RETURN facts || jsonb_build_object('export', format(
        'export_%s_%s', left(md5(facts::text || shardring.functions_fingerprint()), 12),
        class.relname)::name);
END $$;
CALL shardring.permit('shardring.describe_relation(regclass, jsonb)', 'CURRENT_USER');

CREATE OR REPLACE FUNCTION shardring.describe_for_gateway(readers text[]) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    roles CONSTANT jsonb := shardring.roles();
BEGIN
    RETURN jsonb_build_object(
        'release', shardring.functions_release(), -- another one makes the gateway otherwise
        'shards', (SELECT count(*) FROM shardring.shards),
        'relations', ARRAY(SELECT shardring.describe_relation(r, roles)
                             FROM shardring.gateway_relations() AS r ORDER BY r::text COLLATE "C"),
        'routines', ARRAY(SELECT shardring.describe_routine(p, readers) || jsonb_build_object(
                                     'is_function', prokind = 'f',
                                     'body', md5(concat(prosrc, pg_get_function_sqlbody(oid))))
                            FROM pg_proc p
                           WHERE oid >= 16384
                             AND prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)
                             AND shardring.is_applications(tableoid, oid, pronamespace)
                           ORDER BY oid::regprocedure::text COLLATE "C"));
END $$;
CALL shardring.permit('shardring.describe_for_gateway(text[])', 'CURRENT_USER');
