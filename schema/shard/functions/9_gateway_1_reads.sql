-- What a shard does while the gateway reads it. docs/internals/gateway.md says why that is exact.
--
-- Some of these functions are called IMMUTABLE, so that the planner puts their values in their
-- place. postgres_fdw has each of its statements planned afresh. Only an export may call them: any
-- other caller would keep its plan, and with it the values of an earlier transaction.

CALL shardring.seal('shardring.gateway', 'PUBLIC');

-- Fingerprints

CREATE OR REPLACE FUNCTION shardring.tokens_fingerprint(cluster uuid, shard text,
                                                        tokens int8multirange) RETURNS text
LANGUAGE sql STABLE
RETURN shard || ':' || CASE WHEN isempty(tokens) THEN ''
                            ELSE left(md5(cluster::text || tokens::text), 16) END;
CALL shardring.permit('shardring.tokens_fingerprint(uuid, text, int8multirange)', 'PUBLIC');

-- Of a relation's columns, its registration, and whether it has row security. It is the same on
-- every shard. The names are read afresh, so a column dropped since the snapshot changes it too.
CREATE OR REPLACE FUNCTION shardring.columns_fingerprint(relation regclass) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
DECLARE
    names CONSTANT text[] := parse_ident(relation::text);
BEGIN
    RETURN md5(concat(
        (SELECT (role, key_column) FROM shardring.tables WHERE parse_ident(name) = names),
        pg_partition_root(relation), (SELECT relrowsecurity FROM pg_class WHERE oid = relation),
        ARRAY(SELECT (object_names, format_type(atttypid, atttypmod), attcollation::regcollation)
                FROM pg_attribute,
                     pg_identify_object_as_address('pg_class'::regclass, attrelid, attnum)
               WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped ORDER BY attname)));
END $$;
CALL shardring.permit('shardring.columns_fingerprint(regclass)', 'PUBLIC');

-- Partitions may be many, so the gateway has only those that a view or a function depends on.
CREATE OR REPLACE FUNCTION shardring.is_used_by_code(relation oid) RETURNS bool
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM pg_depend
                WHERE refclassid = 'pg_class'::regclass AND refobjid = relation
                  AND classid IN ('pg_rewrite'::regclass, 'pg_proc'::regclass));
CALL shardring.permit('shardring.is_used_by_code(oid)', 'PUBLIC');

-- Of all else that the gateway has a copy of, or has drawn conclusions from. Each of the gateway's
-- transactions asks for it, so it goes by the versions of rows, and holds for this shard alone.
CREATE OR REPLACE FUNCTION shardring.code_fingerprint() RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    schemas   CONSTANT oid[] := ARRAY(SELECT oid FROM pg_namespace
                                       WHERE nspname !~ '^(pg_|information_schema$|shardring$)');
    temporary CONSTANT oid[] := ARRAY(SELECT oid FROM pg_namespace WHERE nspname ~ '^pg_temp_');
BEGIN
    RETURN coalesce(sum(hashtextextended(fact COLLATE "C", 0)), 0) FROM (
        SELECT (oid, xmin)::text FROM pg_proc
         WHERE oid >= 16384 AND pronamespace = ANY (schemas)
           AND prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)
        UNION ALL
        SELECT (oid, relname, relnamespace, relowner,
                CASE relkind WHEN 'v' THEN reloptions END, relforcerowsecurity,
                ARRAY(SELECT xmin FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '1'),
                ARRAY(SELECT (attname, atttypid, atttypmod) FROM pg_attribute
                       WHERE attrelid = c.oid AND attnum > 0 AND relkind IN ('v', 'm', 'c')
                       ORDER BY attnum),
                ARRAY(SELECT (oid, xmin) FROM pg_policy WHERE polrelid = c.oid ORDER BY oid))::text
          FROM pg_class c
         WHERE oid >= 16384 AND relnamespace = ANY (schemas)
           AND (relkind IN ('v', 'm', 'c')
                OR relrowsecurity AND (NOT relispartition OR shardring.is_used_by_code(oid)))
        UNION ALL
        SELECT (oid, typname, typnamespace, typnotnull)::text FROM pg_type
         WHERE oid >= 16384 AND typtype IN ('d', 'e', 'r') AND typnamespace = ANY (schemas)
        UNION ALL SELECT (oid, nspname)::text FROM pg_namespace WHERE oid = ANY (schemas)
        UNION ALL SELECT (oid, xmin)::text FROM pg_extension
        UNION ALL
        SELECT (oid, version)::text FROM (
            SELECT oid, xmin, (SELECT typnamespace FROM pg_type WHERE oid = enumtypid) FROM pg_enum
            UNION ALL SELECT oid, xmin, connamespace FROM pg_constraint WHERE contypid >= 16384
            UNION ALL SELECT oid, xmin, oprnamespace FROM pg_operator
            UNION ALL SELECT oid, xmin, collnamespace FROM pg_collation
            UNION ALL SELECT oid, xmin, dictnamespace FROM pg_ts_dict
            UNION ALL SELECT oid, m.xmin, cfgnamespace
                        FROM pg_ts_config JOIN pg_ts_config_map m ON mapcfg = oid
        ) AS others(oid, version, schema) WHERE oid >= 16384 AND schema <> ALL (temporary)
        UNION ALL
        SELECT (oid, xmin)::text FROM pg_cast
         WHERE oid >= 16384 AND NOT temporary && ARRAY(
               SELECT typnamespace FROM pg_type WHERE oid IN (castsource, casttarget))
        UNION ALL
        SELECT (setrole, entry)::text FROM pg_db_role_setting, unnest(setconfig) AS entry
         WHERE setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
           AND entry ~* ('^(timezone|datestyle|intervalstyle|lc_|search_path|default_text_search'
                         '|(?!shardring[.])[^=]*[.])')
        UNION ALL SELECT shardring.owners_under_policies()
    ) AS facts(fact);
END $$;
CALL shardring.permit('shardring.code_fingerprint()', 'PUBLIC');

-- Refusals

CREATE OR REPLACE FUNCTION shardring.refuse_ring() RETURNS bool
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RAISE serialization_failure
    USING MESSAGE = 'the ring has changed during this transaction',
          HINT = 'Run it again. If this lasts, `shardctl status` says why.';
END $$;
CALL shardring.permit('shardring.refuse_ring()', 'PUBLIC');

CREATE OR REPLACE FUNCTION shardring.refuse_stale(detail text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RAISE 'the gateway is out of date'
    USING ERRCODE = 'SR011', DETAIL = detail, HINT = 'Run `shardctl gateway refresh`.';
END $$;
CALL shardring.permit('shardring.refuse_stale(text)', 'PUBLIC');

-- The value of columns that postgres_fdw asks for only if the statement locks or changes rows.
CREATE OR REPLACE FUNCTION shardring.refuse_lock() RETURNS tid
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RAISE 'cannot change or lock rows: the gateway is read-only'
    USING ERRCODE = 'read_only_sql_transaction',
          HINT = 'Write through the application or `shardctl sql`, and read without FOR UPDATE. '
                 'To change a table of your own by these rows, read them in WITH ... AS '
                 'MATERIALIZED.';
END $$;
CALL shardring.permit('shardring.refuse_lock()', 'PUBLIC');

-- A transaction of the gateway's

-- Notes, once, what this shard's map gives it under the transaction's snapshot.
CREATE OR REPLACE FUNCTION shardring.export_begin() RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    own   record;
    owned int8multirange;
BEGIN
    IF current_setting('shardring.export_tokens', true) <> '' THEN
        RETURN;
    END IF;
    SELECT id, shard INTO own FROM shardring.own;
    owned := coalesce((SELECT tokens FROM shardring.ranges WHERE shard = own.shard), '{}');

    -- A server that `shard set` has replaced keeps its map, but serves nothing.
    IF NOT owned <@ (shardring.settled() + shardring.leaving() + shardring.arriving()) THEN
        PERFORM shardring.refuse_ring();
    END IF;
    PERFORM set_config('shardring.export_tokens',
                       shardring.tokens_fingerprint(own.id, own.shard, owned), true),
            set_config('shardring.export_others',
                       CASE WHEN EXISTS (SELECT FROM shardring.strays)
                            THEN '{[0,4294967296)}' - owned ELSE '{}' END::text, true);
END $$;
CALL shardring.permit('shardring.export_begin()', 'PUBLIC');

-- The fingerprint of those tokens, for an export that was made on the shard of that name.
CREATE OR REPLACE FUNCTION shardring.export_tokens(shard text) RETURNS text
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM shardring.export_begin();
    IF NOT starts_with(current_setting('shardring.export_tokens'), shard || ':') THEN
        PERFORM shardring.refuse_stale(format('This database is no longer shard "%s".', shard));
    END IF;
    RETURN current_setting('shardring.export_tokens');
END $$;
CALL shardring.permit('shardring.export_tokens(text)', 'PUBLIC');

-- The tokens whose rows must be left out. With no strays there are none, and so no filter.
CREATE OR REPLACE FUNCTION shardring.export_others() RETURNS int8multirange
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM shardring.export_begin();
    RETURN current_setting('shardring.export_others');
END $$;
CALL shardring.permit('shardring.export_others()', 'PUBLIC');

-- Fails unless the relation is as it was when its export was made. It is the argument of the
-- export's function, and so runs before the server would find that a table or a column has gone.
CREATE OR REPLACE FUNCTION shardring.export_find(relation text, fingerprint text) RETURNS bool
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF strpos(current_setting('shardring.exports', true), fingerprint) > 0 THEN
        RETURN true;
    ELSIF shardring.columns_fingerprint(to_regclass(relation)) <> fingerprint THEN
        PERFORM shardring.refuse_stale(format('%s has changed.', relation));
    END IF;
    RETURN true;
END $$;
CALL shardring.permit('shardring.export_find(text, text)', 'PUBLIC');

-- The same, now that the relation is locked. The snapshot must also see the rows of the tables that
-- it `reads`. Says whether reading it runs users' code.
CREATE OR REPLACE FUNCTION shardring.export_compare(relation regclass, fingerprint text,
                                                    reads text[]) RETURNS bool
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('transaction_isolation') NOT IN ('repeatable read', 'serializable') THEN
        RAISE invalid_transaction_state USING MESSAGE = 'an export needs one snapshot throughout';
    ELSIF shardring.columns_fingerprint(relation) <> fingerprint THEN
        PERFORM shardring.refuse_stale(format('%s has changed.', relation));
    END IF;
    PERFORM set_config('transaction_read_only', 'on', true),
            set_config('cursor_tuple_fraction', '1', true); -- postgres_fdw mostly reads to the end

    -- To an older snapshot, a table that has been rewritten or truncated looks empty. So may
    -- one that has taken another's name.
    PERFORM FROM unnest(reads) AS name, parse_ident(name) AS parts
       JOIN pg_namespace n ON n.nspname = parts[1]::name
       JOIN pg_class root ON root.relnamespace = n.oid AND root.relname = parts[2]::name
       LEFT JOIN pg_partition_tree(root.oid) AS tree ON true
      WHERE (SELECT relfilenode <> coalesce(pg_relation_filenode(oid), 0) FROM pg_class
              WHERE oid = coalesce(tree.relid, root.oid))
         OR (pg_identify_object_as_address(root.tableoid, root.oid, 0)).object_names
            IS DISTINCT FROM parts;
    IF FOUND THEN
        RAISE serialization_failure
        USING MESSAGE = format('%s has been rewritten during this transaction', relation),
              HINT = 'Run it again.';
    END IF;
    RETURN (SELECT relkind = 'v' OR row_security_active(oid) FROM pg_class WHERE oid = relation);
END $$;
CALL shardring.permit('shardring.export_compare(regclass, text, text[])', 'PUBLIC');

-- That check, once for each transaction: the relation stays locked. Users' code then gets the
-- role's own search path, which postgres_fdw has replaced. A SET clause here would undo that.
CREATE OR REPLACE FUNCTION shardring.export_check(relation regclass, fingerprint text, reads text[])
RETURNS bool LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    checked CONSTANT pg_catalog.text := pg_catalog.current_setting('shardring.exports', true);
BEGIN
    IF pg_catalog.strpos(checked, fingerprint) OPERATOR(pg_catalog.>) 0 THEN
        RETURN true;
    ELSIF shardring.export_compare(relation, fingerprint, reads) THEN
        PERFORM pg_catalog.set_config('search_path', pg_catalog.rtrim(pg_catalog.concat(
            'pg_catalog,', pg_catalog.set_config('search_path', NULL, true)), ','), true);
    END IF;
    PERFORM pg_catalog.set_config('shardring.exports', pg_catalog.concat(checked, fingerprint),
                                  true);
    RETURN true;
END $$;
CALL shardring.permit('shardring.export_check(regclass, text, text[])', 'PUBLIC');

-- What the gateway asks one shard

CREATE OR REPLACE FUNCTION shardring.ring_for_gateway() RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    PERFORM shardring.export_begin();
    IF NOT EXISTS (SELECT FROM shardring.own o JOIN shardring.shards s ON s.name = o.shard) THEN
        PERFORM shardring.refuse_stale('It asks a shard that has been removed.');
    END IF;
    RETURN jsonb_build_object(
               'cluster', min(o.id::text), 'shard', min(o.shard),
               'code', shardring.code_fingerprint(), 'money', (-1234567.89)::money::text,
               'shards', jsonb_agg(jsonb_build_object(
                   'name', r.shard, 'tokens', tokens,
                   'fingerprint', shardring.tokens_fingerprint(o.id, r.shard, tokens))))
      FROM shardring.own o, shardring.ranges r;
END $$;
CALL shardring.permit('shardring.ring_for_gateway()', 'PUBLIC');

CREATE OR REPLACE VIEW shardring.gateway_ring AS SELECT shardring.ring_for_gateway() AS ring;
CALL shardring.seal('shardring.gateway_ring', 'PUBLIC');
