-- Making the application's whole schema in the gateway, in the order of a shard's dump.

-- In place of a function, so that no other of its name is called by mistake.
CREATE OR REPLACE PROCEDURE shardring.make_absent_routine(routine jsonb, reason text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('CREATE OR REPLACE %s %I.%I(%s) %s LANGUAGE plpgsql AS %L',
                   CASE WHEN routine ? 'result' THEN 'FUNCTION' ELSE 'PROCEDURE' END,
                   routine ->> 'schema', routine ->> 'name', routine ->> 'arguments',
                   'RETURNS ' || (routine ->> 'result'),
                   format('BEGIN PERFORM shardring.refuse(%L, %L, %L); END',
                          'function ' || (routine ->> 'signature'), reason,
                          'Call it with `shardctl sql --key`, or `--all --per-shard`.'));
EXCEPTION WHEN syntax_error_or_access_rule_violation OR feature_not_supported
               OR invalid_schema_name THEN
    -- It has a type that is missing here too, or that PL/pgSQL does not take.
END $$;

-- Whether a piece that needs a superuser is still missing, and queries could silently get another
-- cast, operator or order without it. Only indexes use an operator class that is no default.
CREATE OR REPLACE FUNCTION shardring.is_needed(type text, schema text, name text, sql text)
RETURNS bool LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE type
           WHEN 'CAST' THEN NOT EXISTS (
               SELECT FROM pg_cast, regexp_match(name, '^CAST [(](.*) AS (.*)[)]$') AS types
                WHERE (castsource, casttarget) = (to_regtype(types[1]), to_regtype(types[2])))
           WHEN 'OPERATOR CLASS' THEN sql ~ 'DEFAULT FOR TYPE .* USING "(btree|hash)"'
               AND NOT EXISTS (SELECT FROM pg_opclass JOIN pg_namespace n ON n.oid = opcnamespace
                                WHERE (nspname, opcname) = (schema, name))
           ELSE type = 'OPERATOR' END
$$;

-- Runs a piece of the dump.
CREATE OR REPLACE PROCEDURE shardring.make_piece(type text, schema text, name text, sql text,
                                                 path text, routines jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    label   CONSTANT text := CASE type WHEN 'CAST' THEN 'cast' || substr(name, length('CAST '))
                                       ELSE concat(lower(type), ' ', schema || '.', name) END;
    reason  text;
    routine jsonb;
BEGIN
    CALL shardring.run_grouped(sql, path);
EXCEPTION
    WHEN duplicate_schema THEN
        NULL;
    WHEN duplicate_object OR duplicate_function OR duplicate_table OR unique_violation THEN
        IF type !~ '^(CAST|OPERATOR (CLASS|FAMILY))$' THEN
            CALL shardring.refuse_taken(label);
        END IF;
    WHEN OTHERS THEN
        IF SQLSTATE = '42501' AND type ~ '^(CAST|OPERATOR)' THEN
            IF shardring.is_needed(type, schema, name, sql) THEN
                RAISE 'cannot make % in the gateway: %', label, SQLERRM
                USING ERRCODE = SQLSTATE,
                      HINT = 'Give `shardctl gateway create` a superuser''s DSN. Or, if this uses '
                             'nothing else of the application''s, have a superuser run it there: '
                             || sql;
            END IF;
            RETURN;
        END IF;

        reason := CASE WHEN SQLSTATE = '42501' AND type = 'EXTENSION'
                       THEN 'a superuser must run there: ' || sql ELSE SQLERRM END;
        CALL shardring.omit(CASE WHEN type NOT IN ('COMMENT', 'FUNCTION') THEN label END, SQLSTATE,
                            reason);
        FOR routine IN SELECT r FROM jsonb_array_elements(routines) AS r
                        WHERE type = 'FUNCTION' AND (r -> 'is_function')::bool
                          AND shardring.as_in_header(r ->> 'schema') = schema
                          AND name ^@ (shardring.as_in_header(r ->> 'name') || '(') LOOP
            CONTINUE WHEN shardring.find_routine(routine) IS NOT NULL;
            CALL shardring.omit(label, SQLSTATE, reason);
            CALL shardring.make_absent_routine(routine,
                                               format('It cannot be made here: %s.', reason));
        END LOOP;
END $$;

-- A name as pg_dump's comment has it.
CREATE OR REPLACE FUNCTION shardring.as_in_header(name text) RETURNS text
LANGUAGE sql IMMUTABLE RETURN translate(name, E'\r\n', '  ');

-- The pieces of a dump that the gateway needs. Those of relations only give the place for each.
CREATE OR REPLACE FUNCTION shardring.pieces_of(dump jsonb)
RETURNS TABLE (type text, schema text, name text, sql text)
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT type, schema,
           CASE type WHEN 'RULE' THEN left(name, -length(' _RETURN')) ELSE name END,
           CASE WHEN type !~ 'TABLE|VIEW|RULE' THEN regexp_replace(
                regexp_replace(sql, '^COMMENT ON ((FOREIGN )?TABLE|MATERIALIZED VIEW) ',
                               'COMMENT ON VIEW '),
                '^CREATE (?=FUNCTION |PROCEDURE )', 'CREATE OR REPLACE ') END
      FROM ROWS FROM (jsonb_to_recordset(dump) AS (header text, sql text))
           WITH ORDINALITY AS piece(header, sql, position),
           regexp_match(header, '^(.*); Type: ([A-Z ]+); Schema: (.*); Owner:') AS field,
           LATERAL (VALUES (field[1], field[2], nullif(field[3], '-'))) AS h(name, type, schema)
     WHERE (type ~ ('^(SCHEMA|EXTENSION|(SHELL )?TYPE|DOMAIN|COLLATION|FUNCTION|PROCEDURE|'
                    'AGGREGATE|OPERATOR.*|CAST|TEXT SEARCH.*|(FOREIGN )?TABLE|(MATERIALIZED )?VIEW|'
                    'COMMENT)$')
            OR type = 'RULE' AND name LIKE '% \_RETURN')
       AND NOT (type = 'FUNCTION' AND split_part(sql, E'\n', 1) ~ 'RETURNS "(event_)?trigger"$')
     ORDER BY position
$$;

-- `equality_path` is as in schema/provision/restore.sql, which says what needs it.
CREATE OR REPLACE PROCEDURE shardring.make_schema(described jsonb, dump jsonb, equality_path text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning
SET check_function_bodies = off AS $$
DECLARE
    path   CONSTANT text := concat_ws(', ', 'pg_catalog', equality_path, 'pg_temp');
    others text[];
    piece  record;
    item   jsonb;
    schema text;
BEGIN
    CALL shardring.drop_schema();
    CALL shardring.check_names(described);
    others := ARRAY(SELECT object FROM shardring.objects()
                    EXCEPT SELECT unnest(made) FROM shardring.built);
    CREATE SCHEMA shardring_tables;
    CREATE SCHEMA IF NOT EXISTS by_shard;

    -- The relations that the dump lacks come last. A view that is in a loop with a function comes
    -- twice: only its columns are needed at first, and the query comes with its rule.
    FOR piece IN
        SELECT p.*, relation, number::int
          FROM shardring.pieces_of(dump) WITH ORDINALITY AS p
          FULL JOIN jsonb_array_elements(described -> 'relations')
                    WITH ORDINALITY AS r(relation, number)
                 ON p.sql IS NULL AND p.schema = shardring.as_in_header(relation ->> 'schema')
                AND p.name = shardring.as_in_header(relation ->> 'relation')
         ORDER BY p.ordinality, number
    LOOP
        IF piece.sql IS NOT NULL THEN
            CALL shardring.make_piece(piece.type, piece.schema, piece.name, piece.sql, path,
                                      described -> 'routines');
        ELSIF piece.relation IS NOT NULL AND shardring.find_relation(piece.relation) IS NULL
              OR piece.type = 'RULE' AND piece.relation ->> 'kind' = 'view' THEN
            CALL shardring.make_relation(piece.relation, piece.number, path);
        END IF;
    END LOOP;
    CALL shardring.check_extensions_tables(described -> 'relations');
    CALL shardring.make_by_shard(described -> 'relations');

    FOR item IN SELECT jsonb_array_elements(described -> 'routines') LOOP
        CALL shardring.secure_routine(item);
    END LOOP;
    UPDATE shardring.built
       SET relations = described -> 'relations',
           made = ARRAY(SELECT object FROM shardring.objects() EXCEPT SELECT unnest(others));
    CALL shardring.secure_other_routines();
    FOR schema IN SELECT object FROM shardring.built, unnest(made) AS object
                   WHERE starts_with(object, 'schema ') LOOP
        EXECUTE format('GRANT USAGE ON %s TO PUBLIC', schema);
    END LOOP;
    GRANT SELECT ON ALL TABLES IN SCHEMA shardring_tables TO PUBLIC;
END $$;

-- Makes the schema afresh, which locks out every reader, unless it would come out the same.
CREATE OR REPLACE PROCEDURE shardring.fit_schema(new_survey text, described jsonb, dump jsonb,
                                                 equality_path text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    new_digest CONSTANT text := md5(concat(described - 'shards', ARRAY(
        SELECT p FROM shardring.pieces_of(dump) AS p WHERE sql IS NOT NULL ORDER BY p)));
BEGIN
    IF NOT EXISTS (SELECT FROM shardring.built
                    WHERE digest = new_digest AND contents = shardring.contents()) THEN
        CALL shardring.make_schema(described, dump, equality_path);
    END IF;
    UPDATE shardring.built
       SET survey = new_survey, digest = new_digest, contents = shardring.contents();
EXCEPTION WHEN out_of_memory THEN
    CALL shardring.refuse_locks(described -> 'relations', (described -> 'shards')::int);
END $$;
