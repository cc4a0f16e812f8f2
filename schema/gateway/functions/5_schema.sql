-- Making the application's whole schema in the gateway, in the order of a shard's dump.

-- The objects that are neither PostgreSQL's, nor shardring's own, nor part of an extension.
CREATE OR REPLACE FUNCTION shardring.objects()
RETURNS TABLE (class oid, id oid, type text, object text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
    WITH schema AS (
        SELECT tableoid, oid FROM pg_namespace
         WHERE nspname !~ '^(pg_|(information_schema|shardring|shardring_hash|shardring_tables)$)'
    )
    SELECT class, id, i.type, i.type || ' ' || i.identity
      FROM (SELECT classid, objid FROM pg_depend
             WHERE (refclassid, refobjid) IN (TABLE schema) AND deptype = 'n'
            UNION SELECT * FROM schema WHERE oid >= 16384
            UNION SELECT tableoid, oid FROM pg_cast WHERE oid >= 16384) AS found(class, id),
           pg_identify_object(class, id, 0) AS i
     WHERE NOT EXISTS (SELECT FROM pg_depend
                        WHERE (classid, objid) = (class, id) AND deptype IN ('e', 'i'))
$$;

-- Whatever else changes here calls for a new schema too: an extension, or a view that was dropped.
CREATE OR REPLACE FUNCTION shardring.contents() RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT md5(concat(shardring.can_hash(),
                      ARRAY(SELECT object FROM shardring.objects() ORDER BY object COLLATE "C"),
                      ARRAY(SELECT DISTINCT reader FROM shardring.logins ORDER BY reader)))
$$;

-- What users have made here by themselves, and the columns of that.
CREATE OR REPLACE FUNCTION shardring.own_objects() RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_describe_object(class, id, part)
      FROM shardring.objects(), LATERAL (
           SELECT 0 UNION ALL
           SELECT attnum FROM pg_attribute JOIN pg_class c ON c.oid = attrelid AND relkind <> 'v'
            WHERE (c.tableoid, c.oid) = (class, id) AND attnum > 0 AND NOT attisdropped) AS p(part)
     WHERE object NOT IN (SELECT unnest(made) FROM shardring.built)
$$;

-- Drops the application's objects, unless something of a user's would go with them.
CREATE OR REPLACE PROCEDURE shardring.drop_schema()
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
DECLARE
    others CONSTANT text[] := ARRAY(SELECT shardring.own_objects());
    old    record;
    lost   text;
BEGIN
    -- Views go first, since a reader locks those first.
    FOR old IN SELECT * FROM shardring.objects()
                WHERE object IN (SELECT unnest(made) FROM shardring.built)
                ORDER BY type = 'schema', type <> 'view', id DESC LOOP
        IF old.type = 'schema' THEN
            CONTINUE WHEN EXISTS (SELECT FROM pg_depend
                                   WHERE (refclassid, refobjid) = (old.class, old.id));
        END IF;
        IF pg_describe_object(old.class, old.id, 0) IS NOT NULL THEN
            EXECUTE format('DROP %s CASCADE', old.object);
        END IF;
    END LOOP;
    DROP SCHEMA IF EXISTS shardring_tables CASCADE;
    DELETE FROM shardring.omitted;

    lost := (SELECT string_agg(object, E'\n')
               FROM (SELECT unnest(others) EXCEPT SELECT shardring.own_objects()
                      ORDER BY 1 LIMIT 10) AS first(object));
    IF lost IS NOT NULL THEN
        RAISE dependent_objects_still_exist
        USING MESSAGE = 'objects that were made in the gateway depend on the application''s',
              DETAIL = lost,
              HINT = 'Drop them there. A view that `shardctl ddl` makes is in the gateway too.';
    END IF;
END $$;

-- In place of a function, so that no other of its name is called by mistake.
CREATE OR REPLACE PROCEDURE shardring.make_absent_routine(routine jsonb, reason text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('CREATE OR REPLACE FUNCTION %I.%I(%s) RETURNS %s LANGUAGE plpgsql AS %L',
                   routine ->> 'schema', routine ->> 'name', routine ->> 'arguments',
                   routine ->> 'result',
                   format('BEGIN PERFORM shardring.refuse(%L, %L, %L); END',
                          'function ' || (routine ->> 'signature'), reason,
                          'Call it with `shardctl sql --key`, or `--all --per-shard`.'));
EXCEPTION WHEN syntax_error_or_access_rule_violation OR feature_not_supported
               OR invalid_schema_name THEN
    -- It is a procedure, or has a type that is missing here too.
END $$;

-- NULL also if one of its types is missing.
CREATE OR REPLACE FUNCTION shardring.find_routine(routine jsonb) RETURNS regprocedure
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN to_regprocedure(routine ->> 'signature');
EXCEPTION WHEN undefined_object OR invalid_schema_name THEN
    RETURN NULL;
END $$;

-- Runs a piece of the dump. Without an operator or a cast, a query could silently get another one.
CREATE OR REPLACE PROCEDURE shardring.make_piece(type text, schema text, name text, sql text,
                                                 path text, routines jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    label   CONSTANT text := concat(lower(type), ' ', schema || '.', name);
    routine jsonb;
BEGIN
    PERFORM set_config('search_path', path, true);
    EXECUTE sql;
EXCEPTION
    WHEN duplicate_object OR duplicate_schema OR duplicate_function THEN
        NULL; -- a superuser has made it
    WHEN syntax_error_or_access_rule_violation OR feature_not_supported OR invalid_schema_name
         OR data_exception OR undefined_file THEN
        IF type ~ '^(OPERATOR|CAST)' AND SQLSTATE = '42501' THEN
            RAISE 'cannot make % in the gateway: %', label, SQLERRM
            USING ERRCODE = SQLSTATE, HINT = 'Have a superuser run this there: ' || sql;
        END IF;
        INSERT INTO shardring.omitted SELECT label, SQLERRM WHERE type <> 'COMMENT'
            ON CONFLICT DO NOTHING;
        FOR routine IN SELECT r FROM jsonb_array_elements(routines) AS r
                        WHERE type = 'FUNCTION' AND r ->> 'schema' = schema
                          AND starts_with(name, r ->> 'name' || '(') LOOP
            CONTINUE WHEN shardring.find_routine(routine) IS NOT NULL;
            CALL shardring.make_absent_routine(routine,
                                               format('It cannot be made here: %s.', SQLERRM));
        END LOOP;
END $$;

-- The pieces of a dump that the gateway needs. Those of relations only give the place for each.
CREATE OR REPLACE FUNCTION shardring.pieces_of(dump jsonb)
RETURNS TABLE (type text, schema text, name text, sql text)
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT type, schema,
           CASE type WHEN 'RULE' THEN left(name, -length(' _RETURN')) ELSE name END,
           CASE WHEN type !~ 'TABLE|VIEW|RULE' THEN regexp_replace(
                regexp_replace(sql, '^COMMENT ON (TABLE|MATERIALIZED VIEW) ', 'COMMENT ON VIEW '),
                '^CREATE (?=FUNCTION |PROCEDURE )', 'CREATE OR REPLACE ') END
      FROM ROWS FROM (jsonb_to_recordset(dump) AS (header text, sql text))
           WITH ORDINALITY AS piece(header, sql, position),
           regexp_match(header, '^(.*); Type: ([A-Z ]+); Schema: (.*); Owner:') AS field,
           LATERAL (VALUES (field[1], field[2], nullif(field[3], '-'))) AS h(name, type, schema)
     WHERE (type ~ ('^(SCHEMA|EXTENSION|(SHELL )?TYPE|DOMAIN|COLLATION|FUNCTION|PROCEDURE|AGGREGATE|'
                    'OPERATOR.*|CAST|TEXT SEARCH.*|(FOREIGN )?TABLE|(MATERIALIZED )?VIEW|COMMENT)$')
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
    others CONSTANT text[] := ARRAY(SELECT object FROM shardring.objects()
                                    EXCEPT SELECT unnest(made) FROM shardring.built);
    piece  record;
    item   jsonb;
    schema text;
BEGIN
    CALL shardring.drop_schema();
    CREATE SCHEMA shardring_tables;
    CREATE SCHEMA IF NOT EXISTS by_shard;

    FOR piece IN
        SELECT p.*, relation, number::int
          FROM shardring.pieces_of(dump) WITH ORDINALITY AS p
          LEFT JOIN jsonb_array_elements(described -> 'relations') WITH ORDINALITY AS r(relation, number)
                 ON p.sql IS NULL
                AND (p.schema, p.name) = (translate(relation ->> 'schema', E'\r\n', '  '),
                                          translate(relation ->> 'relation', E'\r\n', '  '))
         WHERE p.sql IS NOT NULL OR relation IS NOT NULL
           AND (p.type <> 'RULE' OR relation ->> 'kind' = 'view')
         ORDER BY p.ordinality
    LOOP
        IF piece.sql IS NULL THEN
            CALL shardring.make_relation(piece.relation, piece.number, path);
        ELSE
            CALL shardring.make_piece(piece.type, piece.schema, piece.name, piece.sql, path,
                                      described -> 'routines');
        END IF;
    END LOOP;

    FOR item IN SELECT jsonb_array_elements(described -> 'routines') LOOP
        CALL shardring.secure_routine(item);
    END LOOP;
    UPDATE shardring.built
       SET relations = described -> 'relations',
           made = ARRAY(SELECT object FROM shardring.objects() EXCEPT SELECT unnest(others));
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
    new_digest CONSTANT text := md5(concat(described, ARRAY(
        SELECT p FROM shardring.pieces_of(dump) AS p WHERE sql IS NOT NULL ORDER BY p)));
BEGIN
    IF NOT EXISTS (SELECT FROM shardring.built
                    WHERE digest = new_digest AND contents = shardring.contents()) THEN
        CALL shardring.make_schema(described, dump, equality_path);
    END IF;
    UPDATE shardring.built
       SET survey = new_survey, digest = new_digest, contents = shardring.contents();
END $$;
