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

CREATE OR REPLACE FUNCTION shardring.columns_of(relation jsonb)
RETURNS TABLE (name text, type text, collated text)
LANGUAGE sql IMMUTABLE
BEGIN ATOMIC
    SELECT * FROM jsonb_to_recordset(relation -> 'columns') AS c(name text, type text, collated text);
END;

-- The list for a CREATE TABLE. On a foreign table, `tokens_column` is the export's name for that.
CREATE OR REPLACE FUNCTION shardring.declare_columns(relation jsonb, tokens_column text DEFAULT NULL)
RETURNS text LANGUAGE sql STABLE
RETURN (SELECT format('(%s shardring_shard text, shardring_tokens text %s, shardring_refuse_ring '
                      'bool, shardring_settings jsonb, shardring_refuse_settings bool, '
                      'shardring_session text[], shardring_refuse_lock tid)',
                      string_agg(format('%I %s %s, ', name, type, collated), ''),
                      'OPTIONS (column_name ' || quote_literal(tokens_column) || ')')
          FROM shardring.columns_of(relation));

-- The guard has only built-in operators and constants. So postgres_fdw sends it along with joins
-- and aggregates, and a shard evaluates it once, even for an empty result.
CREATE OR REPLACE FUNCTION shardring.guarded_query(relation jsonb, source text, with_shard bool)
RETURNS text LANGUAGE sql STABLE
RETURN (SELECT format('SELECT %s FROM shardring_tables.%I AS %I WHERE '
                      'CASE WHEN shardring_tokens = ANY (shardring.expected_tokens()) '
                      'THEN shardring_session <> shardring.session_settings() '
                      'ELSE shardring_refuse_ring END %s',
                      concat_ws(', ', string_agg(quote_ident(name), ', '),
                                CASE WHEN with_shard THEN 'shardring_shard AS _shard' END),
                      source, relation ->> 'relation',
                      CASE WHEN relation -> 'settings' <> '[]' THEN format(
                          'AND CASE WHEN shardring_settings IS NULL '
                          'OR shardring_settings @> shardring.expected_settings(%L) THEN true '
                          'ELSE shardring_refuse_settings END',
                          ARRAY(SELECT jsonb_array_elements_text(relation -> 'settings'))) END)
          FROM shardring.columns_of(relation));

-- Every role has all rights on it, so that the shards decide who reads, and a write gets its reason.
-- Without security_invoker, a reader would use the owner's login.
CREATE OR REPLACE PROCEDURE shardring.make_view(name text, query text)
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE pg_catalog.format(
        'CREATE OR REPLACE VIEW %1$s WITH (security_invoker) AS %2$s;'
        'CREATE OR REPLACE TRIGGER shardring_row INSTEAD OF INSERT OR UPDATE OR DELETE ON %1$s '
        'FOR EACH ROW EXECUTE FUNCTION shardring.refuse_write();'
        'CREATE OR REPLACE TRIGGER shardring_statement BEFORE INSERT OR UPDATE OR DELETE ON %1$s '
        'EXECUTE FUNCTION shardring.refuse_write();'
        'GRANT SELECT, INSERT, UPDATE, DELETE ON %1$s TO PUBLIC', name, query);
END $$;

CREATE OR REPLACE PROCEDURE shardring.make_sharded(relation jsonb, number int)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    listed   CONSTANT text := 'listed_' || number;
    keyed    CONSTANT text := CASE WHEN shardring.can_hash() THEN 'keyed_' || number END;
    key_type CONSTANT text := (SELECT replace(typname, 'varchar', 'text')
                                 FROM shardring.columns_of(relation)
                                 JOIN pg_type ON oid = type::regtype WHERE name = relation ->> 'key');
    twin     CONSTANT name := concat(nullif(relation ->> 'schema', 'public') || '.',
                                     relation ->> 'relation');
BEGIN
    EXECUTE format('CREATE TABLE shardring_tables.%I %s PARTITION BY LIST (shardring_shard)',
                   listed, shardring.declare_columns(relation));
    IF keyed IS NOT NULL THEN
        EXECUTE format('CREATE TABLE shardring_tables.%I %s PARTITION BY HASH (%I shardring_hash.%I)',
                       keyed, shardring.declare_columns(relation), relation ->> 'key',
                       key_type || '_ops');
    END IF;
    CALL shardring.make_view(relation ->> 'name',
                             shardring.guarded_query(relation, coalesce(keyed, listed), false));

    -- Two long names may be cut to one, and a table may have a column of that name.
    IF to_regclass(format('by_shard.%I', twin)) IS NULL
       AND NOT relation -> 'columns' @> '[{"name": "_shard"}]' THEN
        CALL shardring.make_view(format('by_shard.%I', twin),
                                 shardring.guarded_query(relation, listed, true));
    END IF;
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

-- It has its columns, so that what depends on it can be made too.
CREATE OR REPLACE PROCEDURE shardring.make_absent(relation jsonb, reason text, hint text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    columns CONSTANT text := (
        SELECT string_agg(format('NULL::%s AS %I', coalesce(to_regtype(type)::text, 'text'), name),
                          ', ') FROM shardring.columns_of(relation));
BEGIN
    CALL shardring.make_view(relation ->> 'name',
                             format('SELECT %s WHERE shardring.refuse(%L, %L, %L)', columns,
                                    relation ->> 'name', reason, hint));
END $$;

-- A view's query is read on `path`. What cannot be made becomes a view that gives the reason.
CREATE OR REPLACE PROCEDURE shardring.make_relation(relation jsonb, number int, path text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name  CONSTANT text := relation ->> 'name';
    query CONSTANT text := format('SELECT * FROM (%s) AS %I WHERE shardring.may_read(%L, %L)',
                                  relation ->> 'query', relation ->> 'relation', name,
                                  ARRAY(SELECT jsonb_array_elements_text(relation -> 'secured')));
BEGIN
    DELETE FROM shardring.omitted WHERE object = name;
    CASE relation ->> 'kind'
    WHEN 'sharded' THEN
        CALL shardring.make_sharded(relation, number);
    WHEN 'whole' THEN
        CALL shardring.make_whole(relation, number);
    WHEN 'absent' THEN
        CALL shardring.make_absent(relation, relation ->> 'reason', relation ->> 'hint');
    WHEN 'view' THEN
        PERFORM set_config('search_path', path, true);
        CALL shardring.make_view(name, query);
    END CASE;
EXCEPTION WHEN syntax_error_or_access_rule_violation OR feature_not_supported
               OR invalid_schema_name OR data_exception THEN
    INSERT INTO shardring.omitted VALUES (name, SQLERRM)
        ON CONFLICT (object) DO UPDATE SET reason = excluded.reason;
    IF to_regclass(name) IS NULL THEN
        CALL shardring.make_absent(relation, format('It cannot be made here: %s.', SQLERRM),
            CASE SQLSTATE WHEN '42803'
            THEN 'Tables have no primary keys in the gateway. Name every column in GROUP BY.'
            ELSE 'Mend that, and run `shardctl gateway refresh`.' END);
    END IF;
END $$;
