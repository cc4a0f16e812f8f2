-- Making one of the application's relations in the gateway, from a shard's description of it.
--
-- Each becomes a view under its own name. What that reads is in the schema shardring_tables, with
-- the relation's number in its name:
--   keyed_N    a sharded table, partitioned by the ring, if there are operator classes for that
--   listed_N   the same, partitioned by the shard's name
--   whole_N    a foreign table on one shard

CREATE OR REPLACE FUNCTION shardring.can_hash() RETURNS bool
LANGUAGE sql STABLE
RETURN (SELECT count(*) = 5 FROM pg_opclass c JOIN pg_namespace n ON n.oid = c.opcnamespace
         WHERE nspname = 'shardring_hash');

-- NULL, unless a foreign table must have text in place of the type. Then it names the function that
-- makes the value. postgres_fdw would send a shard the gateway's OID for a regclass or the like,
-- and would check a domain against the NULLs of an outer join.
CREATE OR REPLACE FUNCTION shardring.parser_of(type text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parser CONSTANT text := 'shardring_tables.parse_' || md5(type);
BEGIN
    IF (SELECT typtype = 'd' FROM pg_type WHERE oid = to_regtype(type)) THEN
        EXECUTE format('SELECT NULL::%s', type);
    END IF;
    RETURN CASE WHEN type ~ '^reg[a-z]+(\[\])?$' THEN parser END;
EXCEPTION WHEN integrity_constraint_violation OR feature_not_supported OR raise_exception THEN
    RETURN parser;
END $$;

CREATE OR REPLACE FUNCTION shardring.columns_of(relation jsonb)
RETURNS TABLE (name text, type text, collated text, parser text)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT name, type, collated,
           CASE WHEN as_text OR type ^@ 'reg' THEN shardring.parser_of(type) END
      FROM jsonb_to_recordset(relation -> 'columns')
           AS c(name text, type text, collated text, as_text bool);
END;

-- They are strict, so that no domain is asked about NULL.
CREATE OR REPLACE PROCEDURE shardring.make_parsers(relation jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    c record;
BEGIN
    FOR c IN SELECT * FROM shardring.columns_of(relation) WHERE parser IS NOT NULL LOOP
        EXECUTE format('CREATE OR REPLACE FUNCTION %1$s(text) RETURNS %2$s LANGUAGE plpgsql STABLE '
                       'STRICT AS %3$L; GRANT EXECUTE ON FUNCTION %1$s TO PUBLIC',
                       c.parser, c.type, format('BEGIN RETURN $1::%s; END', c.type));
    END LOOP;
END $$;

-- The list for a CREATE TABLE. On a foreign table, `tokens_column` is the export's name for that.
CREATE OR REPLACE FUNCTION shardring.declare_columns(relation jsonb,
                                                     tokens_column text DEFAULT NULL)
RETURNS text LANGUAGE sql STABLE
RETURN (SELECT format('(%s shardring_shard text, shardring_tokens text %s, shardring_refuse_ring '
                      'bool, shardring_settings jsonb, shardring_refuse_settings bool, '
                      'shardring_session text[], shardring_refuse_lock tid)',
                      string_agg(format('%I %s %s, ', name,
                                        CASE WHEN parser IS NULL THEN type ELSE 'text' END,
                                        collated), ''),
                      'OPTIONS (column_name ' || quote_literal(tokens_column) || ')')
          FROM shardring.columns_of(relation));

-- Whether that type is money, or is made of it.
CREATE OR REPLACE FUNCTION shardring.has_money(type oid) RETURNS bool
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF type < 16384 THEN
        RETURN type IN ('money'::regtype, 'money[]'::regtype);
    END IF;
    RETURN bool_or(shardring.has_money(part)) FROM pg_type, LATERAL (
           VALUES (typbasetype), (typelem)
           UNION SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid
           UNION SELECT rngsubtype FROM pg_range WHERE type IN (rngtypid, rngmultitypid)
           ) AS parts(part) WHERE oid = type;
END $$;

-- The guard has only built-in operators and constants. So postgres_fdw sends it along with joins
-- and aggregates, and a shard evaluates it once, even for an empty result.
CREATE OR REPLACE FUNCTION shardring.guarded_query(relation jsonb, source text, with_shard bool)
RETURNS text LANGUAGE sql STABLE
RETURN (SELECT format('SELECT %s FROM shardring_tables.%I AS %I WHERE '
                      'CASE WHEN shardring_tokens = ANY (shardring.expected_tokens()) '
                      'THEN shardring_session <> shardring.session_settings() '
                      'ELSE shardring_refuse_ring END '
                      -- postgres_fdw cannot send concat(), nor then any aggregate above it.
                      'AND (shardring.styles_can_travel() OR concat(shardring_shard) IS NOT NULL) '
                      '%s %s',
                      concat_ws(', ', string_agg(format(CASE WHEN parser IS NULL THEN '%1$I'
                                                             ELSE '%2$s(%1$I) %3$s AS %1$I' END,
                                                        name, parser, collated), ', '),
                                CASE WHEN with_shard THEN 'shardring_shard AS _shard' END),
                      source, relation ->> 'relation',
                      CASE WHEN bool_or(shardring.has_money(to_regtype(type)))
                           THEN 'AND shardring.money_can_travel()' END,
                      CASE WHEN relation -> 'settings' <> '[]' THEN format(
                          'AND CASE WHEN shardring_settings IS NULL '
                          'OR shardring_settings @> shardring.expected_settings(%L) THEN true '
                          'ELSE shardring_refuse_settings END',
                          ARRAY(SELECT jsonb_array_elements_text(relation -> 'settings'))) END)
          FROM shardring.columns_of(relation));

-- Every role has all rights on it, so that the shards decide who reads, and a write gets its
-- reason. Without security_invoker, a reader would use the owner's login.
CREATE OR REPLACE PROCEDURE shardring.make_view(name text, query text,
                                                path text DEFAULT 'pg_catalog, pg_temp',
                                                is_barrier bool DEFAULT false)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    CALL shardring.run_grouped(
        format('CREATE OR REPLACE VIEW %s WITH (security_invoker%s) AS %s', name,
               CASE WHEN is_barrier THEN ', security_barrier' END, query), path);
    EXECUTE format(
        'CREATE OR REPLACE TRIGGER shardring_row INSTEAD OF INSERT OR UPDATE OR DELETE ON %1$s '
        'FOR EACH ROW EXECUTE FUNCTION shardring.refuse_write();'
        'CREATE OR REPLACE TRIGGER shardring_statement BEFORE INSERT OR UPDATE OR DELETE ON %1$s '
        'EXECUTE FUNCTION shardring.refuse_write();'
        'GRANT SELECT, INSERT, UPDATE, DELETE ON %1$s TO PUBLIC', name);
END $$;

-- The operator class for a table's key; NULL if the table cannot be partitioned by the ring. The
-- planner takes GROUP BY key::citext for GROUP BY key, though its groups lie on several shards.
CREATE OR REPLACE FUNCTION shardring.hash_class(relation jsonb) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT replace(typname, 'varchar', 'text') || '_ops'
      FROM shardring.columns_of(relation) JOIN pg_type t ON t.oid = to_regtype(type)
     WHERE name = relation ->> 'key' AND typtype <> 'd' AND shardring.can_hash()
       AND NOT EXISTS (SELECT FROM pg_cast JOIN pg_type source ON source.oid = castsource
                        WHERE castmethod = 'b' AND casttarget >= 16384
                          AND source.typcategory = t.typcategory AND source.oid < 16384)
$$;

CREATE OR REPLACE PROCEDURE shardring.make_sharded(relation jsonb, number int)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    listed   CONSTANT text := 'listed_' || number;
    columns  CONSTANT text := shardring.declare_columns(relation);
    class    CONSTANT text := shardring.hash_class(relation);
    keyed    CONSTANT text := CASE WHEN class IS NOT NULL THEN 'keyed_' || number END;
BEGIN
    EXECUTE format('CREATE TABLE shardring_tables.%I %s PARTITION BY LIST (shardring_shard)',
                   listed, columns);
    IF keyed IS NOT NULL THEN
        EXECUTE format('CREATE TABLE shardring_tables.%I %s '
                       'PARTITION BY HASH (%I shardring_hash.%I)',
                       keyed, columns, relation ->> 'key', class);
    END IF;
    CALL shardring.make_view(relation ->> 'name',
                             shardring.guarded_query(relation, coalesce(keyed, listed), false));
END $$;

CREATE OR REPLACE PROCEDURE shardring.make_whole(relation jsonb, number int)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('CREATE FOREIGN TABLE shardring_tables.%I %s SERVER shardring '
                   'OPTIONS (schema_name ''shardring'', table_name %L)',
                   'whole_' || number, shardring.declare_columns(relation), relation ->> 'export');
    CALL shardring.make_view(relation ->> 'name',
                             shardring.guarded_query(relation, 'whole_' || number, false));
END $$;

-- It has its columns, so that what depends on it can be made too, and the real view can replace it.
CREATE OR REPLACE PROCEDURE shardring.make_absent(relation jsonb, reason text, hint text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    columns text;
BEGIN
    SELECT string_agg(format('NULL::%s AS %I',
                             CASE WHEN to_regtype(type) IS NULL THEN 'text'
                                  WHEN to_regcollation(substr(collated, length('COLLATE x')))
                                       IS NULL THEN type
                                  ELSE type || ' ' || collated END, name), ', ')
      INTO columns FROM shardring.columns_of(relation);
    CALL shardring.make_view(relation ->> 'name',
                             format('SELECT %s WHERE shardring.refuse(%L, %L, %L)', columns,
                                    relation ->> 'name', reason, hint));
EXCEPTION WHEN syntax_error_or_access_rule_violation OR invalid_schema_name THEN
    CALL shardring.omit(relation ->> 'name', SQLSTATE, SQLERRM);
END $$;

-- A view that is being replaced keeps its types, though a key has no domain here.
CREATE OR REPLACE FUNCTION shardring.view_query(relation jsonb) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('SELECT %s FROM (%s) AS %I WHERE shardring.may_read(%L, %L)',
                  coalesce(string_agg(format('%I::%s', attname, format_type(atttypid, atttypmod)),
                                      ', ' ORDER BY attnum), '*'),
                  relation ->> 'query', relation ->> 'relation', relation ->> 'name',
                  ARRAY(SELECT jsonb_array_elements_text(relation -> 'secured')))
      FROM pg_attribute WHERE attrelid = shardring.find_relation(relation)
$$;

-- A view's query is read on `path`. What cannot be made becomes a view that gives the reason.
CREATE OR REPLACE PROCEDURE shardring.make_relation(relation jsonb, number int, path text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name CONSTANT text := relation ->> 'name';
BEGIN
    DELETE FROM shardring.omitted WHERE object = name;
    IF relation ? 'export' THEN
        CALL shardring.make_parsers(relation);
    END IF;
    CASE relation ->> 'kind'
    WHEN 'sharded' THEN
        CALL shardring.make_sharded(relation, number);
    WHEN 'whole' THEN
        CALL shardring.make_whole(relation, number);
    WHEN 'absent' THEN
        CALL shardring.make_absent(relation, relation ->> 'reason', relation ->> 'hint');
    WHEN 'view' THEN
        CALL shardring.make_view(name, shardring.view_query(relation), path,
                                 (relation -> 'is_barrier')::bool);
    END CASE;
EXCEPTION WHEN OTHERS THEN
    CALL shardring.omit(name, SQLSTATE, SQLERRM);
    CALL shardring.make_absent(relation, format('It cannot be made here: %s.', SQLERRM),
        CASE SQLSTATE WHEN '42803'
        THEN 'Tables have no primary keys in the gateway. With `shardctl ddl`, put that column in '
             'the view''s GROUP BY, or in an aggregate.'
        ELSE 'The table shardring.omitted says what else is missing. Mend that, and run '
             '`shardctl gateway refresh`. Or read it with `shardctl sql`.' END);
END $$;

-- Gives each sharded table a view in by_shard. Two may want one name, as public."a.b" and a.b do,
-- or when it is cut. Then only a table that has that very name in public gets it.
CREATE OR REPLACE PROCEDURE shardring.make_by_shard(relations jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record;
BEGIN
    FOR t IN
        SELECT relation, listed, format('by_shard.%I', twin) AS name,
               count(*) OVER (PARTITION BY twin) > 1
               AND relation ->> 'schema' <> 'public' AS is_vague
          FROM jsonb_array_elements(relations) WITH ORDINALITY AS r(relation, number),
               LATERAL (VALUES ('listed_' || number,
                                concat(nullif(relation ->> 'schema', 'public') || '.',
                                       relation ->> 'relation')::name)) AS n(listed, twin)
         WHERE to_regclass('shardring_tables.' || listed) IS NOT NULL
    LOOP
        BEGIN
            IF t.is_vague OR to_regclass(t.name) IS NOT NULL THEN
                RAISE duplicate_table USING MESSAGE = t.name || ' would have two meanings';
            END IF;
            CALL shardring.make_view(t.name, shardring.guarded_query(t.relation, t.listed, true));
        EXCEPTION WHEN syntax_error_or_access_rule_violation THEN
            CALL shardring.omit('the view in by_shard of ' || (t.relation ->> 'name'), SQLSTATE,
                                SQLERRM);
        END;
    END LOOP;
END $$;
