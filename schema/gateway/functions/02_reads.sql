-- What runs in the gateway when a reader's statement is planned. docs/internals/gateway.md says why
-- the answer is exact.
--
-- Some of these functions are called IMMUTABLE, so that the planner puts their values in their
-- place, and sends those to the shards. Only the gateway's views may call them.

-- For the application's views and functions, which may call the shards' functions of these names.
CREATE OR REPLACE FUNCTION shardring.token(key int8) RETURNS int8
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN hashint8(key)::int8 & 4294967295;
CREATE OR REPLACE FUNCTION shardring.token(key text) RETURNS int8
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN hashtext(key COLLATE "C")::int8 & 4294967295;
CREATE OR REPLACE FUNCTION shardring.token(key uuid) RETURNS int8
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN uuid_hash(key)::int8 & 4294967295;
CREATE OR REPLACE FUNCTION shardring.owns(key anyelement) RETURNS bool
LANGUAGE sql IMMUTABLE PARALLEL SAFE AS 'SELECT key IS NOT NULL OR NULL';

CREATE OR REPLACE FUNCTION shardring.refuse_stale(detail text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RAISE 'the gateway is out of date'
    USING ERRCODE = 'SR011', DETAIL = detail, HINT = 'Run `shardctl gateway refresh`.';
END $$;

CREATE OR REPLACE FUNCTION shardring.refuse_changed(what text) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RAISE 'the % has changed during this transaction', what
    USING ERRCODE = 'serialization_failure',
          HINT = 'Run it again. If this lasts, `shardctl status` says why.';
END $$;

-- The body of what could not be made.
CREATE OR REPLACE FUNCTION shardring.refuse(object text, reason text, hint text) RETURNS bool
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RAISE 'the gateway lacks %', object
    USING ERRCODE = 'feature_not_supported', DETAIL = reason, HINT = hint;
END $$;

CREATE OR REPLACE FUNCTION shardring.refuse_write() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'cannot write %: the gateway is read-only', TG_RELID::pg_catalog.regclass
    USING ERRCODE = 'read_only_sql_transaction',
          DETAIL = 'postgres_fdw could commit a write on one shard and not on another.',
          HINT = 'Write through the application, `shardctl sql` or `shardctl load`.';
END $$;

-- Why the gateway does not match what the home shard has said. NULL if it does.
CREATE OR REPLACE FUNCTION shardring.misfit(ring jsonb) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF ring -> 'code' <> shardring.home() -> 'code' THEN
        RETURN 'A view, function, type, policy or setting has changed.';
    END IF;
    RETURN 'It lacks shard "' || min(name) || '".'
      FROM jsonb_to_recordset(ring -> 'shards') AS s(name text) WHERE NOT shardring.slots() ? name;
END $$;

-- Fails if the transaction has had another ring. A running statement would look for a key by the
-- new one, in a snapshot of the old one. An empty cursor's name remembers it, even past RESET ALL.
CREATE OR REPLACE FUNCTION shardring.require_one_ring(ring jsonb) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    present refcursor := 'shardring ' || md5(ring ->> 'shards');
    earlier CONSTANT text := (SELECT name FROM pg_cursors WHERE name ~ '^shardring [0-9a-f]{32}$');
BEGIN
    IF earlier IS NULL THEN
        OPEN present FOR SELECT;
    ELSIF earlier <> present::text THEN
        PERFORM shardring.refuse_changed('ring');
    END IF;
END $$;

-- The ring, as one shard has it. It is read once for each transaction.
CREATE OR REPLACE FUNCTION shardring.pinned_ring() RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    pinned jsonb := nullif(current_setting('shardring.ring', true), '');
BEGIN
    -- Another role has other connections, and so other snapshots.
    IF pinned ->> 'role' = current_user THEN
        RETURN pinned;
    ELSIF NOT EXISTS (SELECT FROM pg_user_mappings
                       WHERE srvname = 'shardring' AND usename = current_user) THEN
        RAISE 'the gateway has no login on the shards for role "%"', current_user
        USING ERRCODE = 'insufficient_privilege',
              HINT = 'The operator names the readers: shardctl gateway refresh --reader ROLE. A '
                     'reader then gives its password on the shards: '
                     'SELECT shardring.set_password(''...'');';
    END IF;
    SELECT ring || jsonb_build_object('role', current_user) INTO pinned FROM shardring.gateway_ring;
    IF pinned -> 'shard' <> shardring.home() -> 'shard' THEN
        PERFORM shardring.refuse_changed('gateway');
    ELSIF shardring.misfit(pinned) IS NOT NULL THEN
        PERFORM shardring.refuse_stale(shardring.misfit(pinned));
    END IF;
    PERFORM shardring.require_one_ring(pinned);
    RETURN set_config('shardring.ring', pinned::text, true);
END $$;

-- A plan depends on the ring, so none may be kept. That includes the one that is being made.
CREATE OR REPLACE FUNCTION shardring.discard_plans() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE 'DISCARD PLANS';
EXCEPTION WHEN insufficient_privilege THEN
    RAISE 'a materialized view that is made in the gateway cannot read the shards'
    USING ERRCODE = 'feature_not_supported', HINT = 'Keep the rows with CREATE TABLE ... AS.';
END $$;

-- What each attached shard must say of its tokens. One that the ring gives none must have none.
CREATE OR REPLACE FUNCTION shardring.expected_tokens() RETURNS text[]
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    ring     CONSTANT jsonb := shardring.pinned_ring();
    expected text[];
    lacks    bool;
BEGIN
    SELECT array_agg(coalesce(fingerprint, name || ':')), bool_or(slot IS NULL) INTO expected, lacks
      FROM jsonb_to_recordset(ring -> 'shards') AS s(name text, fingerprint text)
      FULL JOIN jsonb_each(shardring.slots()) AS attached(name, slot) USING (name);

    -- It did fit when the ring was pinned.
    IF lacks OR ring -> 'code' <> shardring.home() -> 'code' THEN
        PERFORM shardring.refuse_changed('gateway');
    END IF;
    PERFORM shardring.discard_plans();
    RETURN expected;
END $$;

-- Whether values could travel in the form in which this session prints them. If not, a shard would
-- print them otherwise in jsonb_object_agg(), so no aggregate may go there.
CREATE OR REPLACE FUNCTION shardring.styles_can_travel() RETURNS bool
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN current_setting('DateStyle') ~ '^ISO' AND current_setting('extra_float_digits')::int > 0
           AND current_setting('IntervalStyle') <> 'sql_standard';
END $$;

-- The settings that the shards take from this session, through shardring.readers_setting. An
-- interval in the SQL standard's style would be misread if a cursor outlasted that setting.
CREATE OR REPLACE FUNCTION shardring.session_settings() RETURNS text[]
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT current_setting('array_nulls')::bool THEN
        RAISE 'the gateway cannot read arrays while array_nulls is off'
        USING ERRCODE = 'feature_not_supported', HINT = 'Run: SET array_nulls = on;';
    END IF;
    RETURN ARRAY(SELECT name || '=' || replace(current_setting(name), 'sql_standard', 'postgres')
                   FROM unnest(ARRAY['TimeZone', 'timezone_abbreviations', 'IntervalStyle',
                                     'bytea_output']) AS name);
END $$;

-- Fails unless this session prints money as the shards do. It could misread theirs otherwise.
CREATE OR REPLACE FUNCTION shardring.money_can_travel() RETURNS bool
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF shardring.pinned_ring() ->> 'money' <> (-1234567.89)::money::text THEN
        RAISE 'the gateway cannot read money under another lc_monetary than the shards'''
        USING ERRCODE = 'feature_not_supported',
              HINT = 'Set lc_monetary to the value that this role has on the shards.';
    END IF;
    RETURN true;
END $$;

-- The hash by which PostgreSQL finds a token's partition. It adds this constant to each hash.
CREATE OR REPLACE FUNCTION shardring.slot(token int8) RETURNS int8
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owner CONSTANT text := (
        SELECT name FROM jsonb_to_recordset(shardring.pinned_ring() -> 'shards')
                         AS s(name text, tokens int8multirange) WHERE token <@ tokens);
    slot  CONSTANT int8 := shardring.slots() ->> owner;
BEGIN
    IF slot IS NULL THEN
        PERFORM shardring.refuse_changed('gateway');
    END IF;
    RETURN slot - x'49a0f4dd15e5a8e3'::int8;
END $$;
