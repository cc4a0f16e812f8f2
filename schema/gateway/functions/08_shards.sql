-- The gateway's foreign servers, and their partitions.
--
-- Shard NAME is the server shardring_NAME. The server "shardring" leads to one of them too: the
-- home shard, which gives the ring and the reference tables. Only detaching locks readers out.

CREATE OR REPLACE FUNCTION shardring.servers() RETURNS TABLE (server name, shard text)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT srvname, coalesce(nullif(substr(srvname, length('shardring_x')), ''),
                             shardring.home() ->> 'shard')
      FROM pg_foreign_server WHERE srvname ~ '^shardring(_|$)';
END;

-- Another host may have asked for more protection. So options on TLS stay unless they are given,
-- and get a lower level only with `may_lower`.
CREATE OR REPLACE PROCEDURE shardring.fit_server(server name, address jsonb, may_lower bool)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
DECLARE
    wanted CONSTANT jsonb := address || jsonb_build_object(
        'updatable', 'false', 'truncatable', 'false', 'use_remote_estimate', 'true',
        'fetch_size', '2000', 'fdw_tuple_cost', '0.2',
        'async_capable', (server <> 'shardring')::text);
    levels CONSTANT text[] := '{disable, allow, prefer, require, verify-ca, verify-full,
                                TLSv1, TLSv1.1, TLSv1.2, TLSv1.3}';
    changes text;
BEGIN
    EXECUTE format('CREATE SERVER IF NOT EXISTS %I FOREIGN DATA WRAPPER postgres_fdw', server);
    SELECT string_agg(CASE WHEN value IS NULL THEN format('DROP %I', key)
                           WHEN old IS NULL THEN format('ADD %I %L', key, value)
                           ELSE format('SET %I %L', key, value) END, ', ')
      INTO changes
      FROM jsonb_each_text(wanted)
      FULL JOIN pg_options_to_table((SELECT srvoptions FROM pg_foreign_server
                                      WHERE srvname = server)) AS present(key, old) USING (key)
     WHERE value IS DISTINCT FROM old
       AND (value IS NOT NULL OR key !~ '^(ssl|gss|require|channel_binding)')
       AND (may_lower OR key !~ '^(sslmode|gssencmode|channel_binding|ssl_min_protocol_version)$'
            OR (array_position(levels, value) < array_position(levels, old)) IS NOT TRUE);
    IF changes IS NOT NULL THEN
        EXECUTE format('ALTER SERVER %I OPTIONS (%s)', server, changes);
    END IF;
END $$;

-- ATTACH waits for no reader, unlike CREATE ... PARTITION OF.
CREATE OR REPLACE PROCEDURE shardring.attach(shard text, slot int)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record;
BEGIN
    FOR t IN
        SELECT relation, shape, parent,
               format('shardring_tables.%I', concat_ws('_', shape, number, shard)) AS partition
          FROM shardring.built,
               jsonb_array_elements(relations) WITH ORDINALITY AS r(relation, number),
               unnest('{keyed,listed}'::text[]) AS shape,
               to_regclass(format('shardring_tables.%s_%s', shape, number)) AS parent
         WHERE parent IS NOT NULL
    LOOP
        CONTINUE WHEN to_regclass(t.partition) IS NOT NULL;
        EXECUTE format('CREATE FOREIGN TABLE %s %s SERVER %I '
                       'OPTIONS (schema_name ''shardring'', table_name %L);'
                       'ALTER TABLE %s ATTACH PARTITION %1$s FOR VALUES %6$s',
                       t.partition,
                       shardring.declare_columns(t.relation, 'shardring_tokens_of_' || shard),
                       'shardring_' || shard, t.relation ->> 'export', t.parent,
                       CASE t.shape WHEN 'listed' THEN format('IN (%L)', shard)
                            ELSE format('WITH (MODULUS 4096, REMAINDER %s)', slot) END);
    END LOOP;
END $$;

-- Makes the server "shardring". It must be there before the schema is made.
CREATE OR REPLACE PROCEDURE shardring.fit_home(shard text, address jsonb, code text,
                                               may_lower bool)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
BEGIN
    CALL shardring.fit_server('shardring', address, may_lower);
    CALL shardring.define('home', jsonb_build_object('shard', shard, 'code', code));
    CREATE FOREIGN TABLE IF NOT EXISTS shardring.gateway_ring (ring jsonb)
        SERVER shardring OPTIONS (use_remote_estimate 'false');
    CREATE FOREIGN TABLE IF NOT EXISTS shardring.gateway_rights
        (schema text, relation text, may_read bool, is_under_policies bool)
        SERVER shardring OPTIONS (use_remote_estimate 'false');
    GRANT SELECT ON shardring.gateway_ring, shardring.gateway_rights TO PUBLIC;
END $$;

-- `addresses` has the options of each shard's server, by its name. A shard that has left stays.
CREATE OR REPLACE PROCEDURE shardring.fit_shards(addresses jsonb, may_lower bool)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    relations CONSTANT jsonb := (SELECT b.relations FROM shardring.built b);
    shards    CONSTANT int := (SELECT count(*) FROM jsonb_object_keys(addresses));
    slots     jsonb := shardring.slots();
    shard     text;
    slot      int;
BEGIN
    FOR shard IN SELECT jsonb_object_keys(addresses) LOOP
        CALL shardring.fit_server(('shardring_' || shard)::name, addresses -> shard, may_lower);
        IF shard = shardring.home() ->> 'shard' THEN
            CALL shardring.fit_server('shardring', addresses -> shard, may_lower);
        END IF;
        slots := jsonb_build_object(shard, (
                     SELECT min(free) FROM generate_series(0, 4095) AS free
                      WHERE free NOT IN (SELECT value::int FROM jsonb_each(slots)))) || slots;
    END LOOP;
    FOR shard, slot IN SELECT key, value::int FROM jsonb_each(slots) LOOP
        CALL shardring.attach(shard, slot);
    END LOOP;
    CALL shardring.define('slots', slots);
    CALL shardring.fit_mappings();
EXCEPTION WHEN out_of_memory THEN
    CALL shardring.refuse_locks(relations, shards);
END $$;

-- Readers take their locks in any order, and the server would end a deadlock by failing one. So
-- this waits long only while it holds nothing. If a later relation of that kind is in use, it lets
-- go, and starts again with that one. Where no order will do, it leaves the locking to the caller.
CREATE OR REPLACE PROCEDURE shardring.lock_in_readers_order(kind "char")
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    usual     CONSTANT text := current_setting('lock_timeout');
    ends      CONSTANT timestamptz := clock_timestamp() + '1.5 s';
    relations regclass[] := ARRAY(
        SELECT c.oid FROM pg_class c, pg_identify_object(c.tableoid, c.oid, 0) AS i, shardring.built
         WHERE c.oid >= 16384 AND relkind = kind
           AND (i.schema = 'shardring_tables' OR i.type || ' ' || i.identity = ANY (made)));
    relation  regclass;
BEGIN
    WHILE clock_timestamp() < ends LOOP
        BEGIN
            FOREACH relation IN ARRAY relations LOOP
                EXECUTE format('LOCK ONLY %s', relation);
                SET LOCAL lock_timeout = '50ms';
            END LOOP;
            PERFORM set_config('lock_timeout', usual, true);
            RETURN;
        EXCEPTION WHEN lock_not_available THEN
            IF relation = relations[1] THEN
                RAISE;
            END IF;
            relations := relation || array_remove(relations, relation);
        END;
    END LOOP;
END $$;

-- Drops the shards that are not in the JSON array. It waits for the open transactions.
CREATE OR REPLACE PROCEDURE shardring.detach_others(shards jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
DECLARE
    gone text;
BEGIN
    FOR gone IN SELECT name FROM jsonb_object_keys(shardring.slots()) AS name
                 WHERE NOT shards ? name LOOP
        CALL shardring.lock_in_readers_order('p');
        EXECUTE format('DROP SERVER IF EXISTS %I CASCADE', 'shardring_' || gone);
        DELETE FROM shardring.logins WHERE shard = gone;
        CALL shardring.define('slots', shardring.slots() - gone);
    END LOOP;
END $$;

-- Fails unless the shard's server leads to it. The caller sets a statement_timeout, since newer
-- versions of postgres_fdw ignore connect_timeout.
CREATE OR REPLACE PROCEDURE shardring.probe_shard(shard text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    answer jsonb;
BEGIN
    EXECUTE format('CREATE FOREIGN TABLE shardring.probe (ring jsonb) SERVER %I '
                   'OPTIONS (table_name ''gateway_ring'')', 'shardring_' || shard);
    EXECUTE 'SELECT ring FROM shardring.probe' INTO answer;
    DROP FOREIGN TABLE shardring.probe;
    IF answer ->> 'shard' <> shard
       OR (answer ->> 'cluster')::uuid <> (SELECT cluster FROM shardring.built) THEN
        RAISE sqlclient_unable_to_establish_sqlconnection
        USING MESSAGE = format('from here, the address of shard "%s" leads elsewhere', shard);
    END IF;
EXCEPTION WHEN query_canceled THEN
    RAISE sqlclient_unable_to_establish_sqlconnection
    USING MESSAGE = format('shard "%s" does not answer', shard);
END $$;

-- Fails unless PostgreSQL finds a key's partition by the ring.
CREATE OR REPLACE PROCEDURE shardring.probe_hash()
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    keyed  record;
    agrees bool;
BEGIN
    FOR keyed IN SELECT partrelid, atttypid::regtype AS type,
                        CASE atttypid WHEN 'uuid'::regtype THEN md5('') ELSE '1' END AS key
                   FROM pg_partitioned_table
                   JOIN pg_attribute ON (attrelid, attnum) = (partrelid, partattrs[0])
                  WHERE partstrat = 'h' AND partrelid::regclass::text ~ '^shardring_tables' LIMIT 1
    LOOP
        EXECUTE format(
            $q$SELECT satisfies_hash_partition(%s, 4096, (shardring.slots() ->> name)::int, %L::%s)
                 FROM jsonb_to_recordset(shardring.pinned_ring() -> 'shards')
                      AS s(name text, tokens int8multirange)
                WHERE shardring.token(%2$L::%3$s) <@ tokens$q$,
            keyed.partrelid, keyed.key, keyed.type) INTO agrees;
        IF agrees IS NOT TRUE THEN
            RAISE 'this version of PostgreSQL does not find partitions by the ring'
            USING HINT = 'Have a superuser run: DROP SCHEMA shardring_hash CASCADE;';
        END IF;
    END LOOP;
END $$;
