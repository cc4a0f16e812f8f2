-- The guard on whole statements, which could miss rows that another shard has.
--
-- As in 4_guard.sql, what runs for every write pins no search path, and qualifies each name.

-- Whether a session that does not route means to work on this shard's rows alone.
CREATE OR REPLACE FUNCTION shardring.is_per_shard() RETURNS bool
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF nullif(current_setting('shardring.per_shard', true), '')::bool THEN
        RETURN true;
    END IF;
    -- Logical replication has no query.
    IF shardring.is_mover_now()
       OR current_setting('session_replication_role') = 'replica' AND current_query() IS NULL THEN
        RETURN true;
    END IF;
    -- One of shardctl's, whose LOCK_MARK_OF_RUN outlasts a RESET ALL. Looking for that is slow.
    PERFORM set_config('shardring.per_shard', 'on', true) FROM pg_locks
      WHERE (locktype, classid, objsubid, pid) = ('advisory', 1397902920, 2, pg_backend_pid());
    RETURN FOUND;
END $$;
CALL shardring.permit('shardring.is_per_shard()', 'PUBLIC');

-- A detached partition loses its row triggers, but not those on statements. The snapshot may be
-- older than the table, so only a table that it shows without them counts.
CREATE OR REPLACE FUNCTION shardring.is_detached(relation oid) RETURNS bool
LANGUAGE sql STABLE
RETURN (SELECT array_agg(tgname) = '{shardring_statement}' FROM pg_trigger
         WHERE tgrelid = relation AND starts_with(tgname, 'shardring_')) IS TRUE;
CALL shardring.permit('shardring.is_detached(oid)', 'PUBLIC');

-- The trigger on a sharded table's UPDATE, DELETE and TRUNCATE. It fires even if no row matches.
CREATE OR REPLACE FUNCTION shardring.guard_statement() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    IF pg_catalog.current_setting('shardring.entered', true) OPERATOR(pg_catalog.<>) ''
       AND TG_OP OPERATOR(pg_catalog.<>) 'TRUNCATE' THEN
        RETURN NULL;
    ELSIF shardring.entered_tokens() IS NOT NULL THEN
        IF shardring.is_keyed() AND NOT shardring.is_detached(TG_RELID) THEN
            RAISE 'cannot truncate sharded table % in a keyed call', TG_RELID::pg_catalog.regclass
            USING ERRCODE = 'SR002', DETAIL = 'A keyed call writes only its own key''s rows.',
                  HINT = 'DELETE the key''s rows, or TRUNCATE the table with `shardctl ddl`.';
        END IF;
    ELSIF shardring.is_split() AND NOT shardring.is_per_shard() THEN
        IF NOT shardring.is_detached(TG_RELID) THEN
            RAISE 'cannot run % on sharded table % without routing',
                  TG_OP, TG_RELID::pg_catalog.regclass
            USING ERRCODE = 'SR005',
                  DETAIL = 'The cluster is split, and it would miss the rows of other shards.',
                  HINT = 'Route it by its key, or use `shardctl sql --all` or `shardctl ddl`. To '
                         'work on this shard''s rows alone: SET shardring.per_shard = on;';
        END IF;
    END IF;
    RETURN NULL;
END $$;
CALL shardring.permit('shardring.guard_statement()', 'PUBLIC');

-- The WHEN clause under which it also fires for rows, since a new partition inherits only row
-- triggers. It is called IMMUTABLE for the same reason as is_mover(), and with the same care.
CREATE OR REPLACE FUNCTION shardring.is_unrouted() RETURNS bool
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF pg_catalog.current_setting('shardring.entered', true) OPERATOR(pg_catalog.<>) '' THEN
        RETURN false;
    END IF;
    RETURN shardring.is_split() AND NOT shardring.is_per_shard();
END $$;
CALL shardring.permit('shardring.is_unrouted()', 'PUBLIC');
