-- The guard, which keeps each key on the shard that owns it.
--
-- It runs under the caller's search path, and a SET clause would slow every write. So the plpgsql
-- qualifies each function, type and operator. A RETURN body is bound when it is created.

CREATE OR REPLACE FUNCTION shardring.token(key int8) RETURNS int8
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN hashint8(key)::int8 & 4294967295;
CALL shardring.permit('shardring.token(int8)', 'PUBLIC');

CREATE OR REPLACE FUNCTION shardring.token(key text) RETURNS int8
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN hashtext(key COLLATE "C")::int8 & 4294967295;
CALL shardring.permit('shardring.token(text)', 'PUBLIC');

CREATE OR REPLACE FUNCTION shardring.token(key uuid) RETURNS int8
LANGUAGE sql IMMUTABLE PARALLEL SAFE RETURN uuid_hash(key)::int8 & 4294967295;
CALL shardring.permit('shardring.token(uuid)', 'PUBLIC');

-- The replica role takes a privilege; the setting tells the mover from logical replication. It is
-- called IMMUTABLE so that a WHEN clause, which is compiled for each statement, asks once and not
-- for each row. Call it from nothing that keeps its plan.
CREATE OR REPLACE FUNCTION shardring.is_mover() RETURNS bool
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN pg_catalog.current_setting('session_replication_role') OPERATOR(pg_catalog.=) 'replica'
       AND (pg_catalog.current_setting('shardring.mover', true) OPERATOR(pg_catalog.=) 'on') IS TRUE;
END $$;
CALL shardring.permit('shardring.is_mover()', 'PUBLIC');

-- Waits out a pause, and keeps the next from beginning until the caller's transaction ends.
--
-- The operator bounds this wait, so the caller's timeouts must not end it. A statement_timeout
-- cannot be lifted once it runs, but it fires only once. It is told from a cancel by the time.
CREATE OR REPLACE FUNCTION shardring.pass_turnstile() RETURNS void
LANGUAGE plpgsql SET lock_timeout = 0 AS $$
BEGIN
    LOCK shardring.turnstile IN ACCESS SHARE MODE;
EXCEPTION WHEN query_canceled THEN
    IF pg_catalog.current_setting('statement_timeout') OPERATOR(pg_catalog.=) '0'
       OR (pg_catalog.clock_timestamp() OPERATOR(pg_catalog.-) pg_catalog.statement_timestamp())
          OPERATOR(pg_catalog.<)
          (pg_catalog.current_setting('statement_timeout')::interval OPERATOR(pg_catalog.*) 0.5)
    THEN
        RAISE;
    END IF;
    LOCK shardring.turnstile IN ACCESS SHARE MODE;
END $$;
CALL shardring.permit('shardring.pass_turnstile()', 'PUBLIC');

-- Whether this shard serves a token to a caller whose ring has that epoch. If the token is
-- leaving, it cannot be cut over until the caller's transaction ends.
CREATE OR REPLACE FUNCTION shardring.admits(token int8, epoch int8) RETURNS bool
LANGUAGE plpgsql AS $$
BEGIN
    IF token OPERATOR(pg_catalog.<@) shardring.leaving() THEN
        IF pg_catalog.pg_is_in_recovery() THEN
            RETURN false; -- a lock on a standby would stall its replay
        END IF;
        PERFORM shardring.pass_turnstile();
        -- The wait may have been for the cutover, so look again.
        RETURN token OPERATOR(pg_catalog.<@) shardring.leaving()
            OR token OPERATOR(pg_catalog.<@) shardring.settled();
    END IF;
    RETURN token OPERATOR(pg_catalog.<@) shardring.settled()
        OR (token OPERATOR(pg_catalog.<@) shardring.arriving()
            AND epoch OPERATOR(pg_catalog.>=) shardring.arrival_epoch());
END $$;
CALL shardring.permit('shardring.admits(int8, int8)', 'PUBLIC');

-- For messages. A transaction's snapshot may hold a ring from before the cutover.
CREATE OR REPLACE FUNCTION shardring.describe_owner(token int8) RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT CASE WHEN owner = c.shard THEN format('a shard other than "%s"', c.shard)
                    ELSE format('shard "%s", not to "%s"', owner, c.shard) END
          FROM shardring.own c, shardring.owner_of(token) AS owner);
CALL shardring.permit('shardring.describe_owner(int8)', 'PUBLIC');

-- The first statement of every routed transaction. Returns the revision of this shard's map.
-- The token 2^32, one past the ring, stands for a transaction that has no key.
CREATE OR REPLACE FUNCTION shardring.enter(token int8, epoch int8) RETURNS int8
LANGUAGE plpgsql AS $$
BEGIN
    IF token OPERATOR(pg_catalog.<@) shardring.settled()
       AND (pg_catalog.isempty(shardring.arriving()) AND NOT shardring.is_pausing()) THEN
        RETURN shardring.revision();
    END IF;
    IF shardring.is_pausing() AND NOT pg_catalog.pg_is_in_recovery() THEN
        PERFORM shardring.pass_turnstile();
    END IF;
    IF (token OPERATOR(pg_catalog.=) 4294967296 OR shardring.admits(token, epoch)) IS NOT TRUE THEN
        RAISE 'token % belongs to %', token, shardring.describe_owner(token)
        USING ERRCODE = 'SR001', HINT = 'Read shardring.ring again, and retry on the owner.';
    END IF;
    IF NOT pg_catalog.isempty(shardring.arriving()) THEN
        -- For the triggers.
        PERFORM pg_catalog.set_config('shardring.epoch', epoch::pg_catalog.text, true);
    END IF;
    RETURN shardring.revision();
END $$;
CALL shardring.permit('shardring.enter(int8, int8)', 'PUBLIC');

-- The epoch that enter() has noted for this transaction, or NULL.
CREATE OR REPLACE FUNCTION shardring.entered_epoch() RETURNS int8
LANGUAGE sql STABLE PARALLEL SAFE RETURN nullif(current_setting('shardring.epoch', true), '')::int8;
CALL shardring.permit('shardring.entered_epoch()', 'PUBLIC');

-- The WHEN clause of a sharded table's triggers, given the hash of a written row's key. Refuses
-- a misplaced row; otherwise says whether the trigger must fire, to note the row in the log.
CREATE OR REPLACE FUNCTION shardring.guard(hash int4) RETURNS bool
LANGUAGE plpgsql AS $$
BEGIN
    IF (hash::bigint OPERATOR(pg_catalog.&) 4294967295)
       OPERATOR(pg_catalog.<@) shardring.settled() THEN
        RETURN false;
    END IF;
    DECLARE
        token bigint := hash::bigint OPERATOR(pg_catalog.&) 4294967295;
        epoch bigint := shardring.entered_epoch();
    BEGIN
        IF token IS NULL THEN
            RAISE not_null_violation USING MESSAGE = 'a shard key cannot be NULL';
        ELSIF shardring.admits(token, epoch) IS NOT TRUE THEN
            RAISE 'this row''s shard key belongs to %', shardring.describe_owner(token)
            USING ERRCODE = 'SR002', DETAIL = pg_catalog.format('Its token is %s.', token),
                  HINT = 'Route the write by that key. To give a row a key of another shard, '
                         'insert it there and delete it here.';
        END IF;
        IF token OPERATOR(pg_catalog.<@) shardring.arriving() THEN
            PERFORM shardring.record_arrival_write(token);
        END IF;
        RETURN token OPERATOR(pg_catalog.<@) shardring.leaving();
    END;
END $$;
CALL shardring.permit('shardring.guard(int4)', 'PUBLIC');

-- The same for an UPDATE, whose old and new keys must both be this shard's.
CREATE OR REPLACE FUNCTION shardring.guard(old_hash int4, new_hash int4) RETURNS bool
LANGUAGE plpgsql AS $$
BEGIN
    IF old_hash OPERATOR(pg_catalog.=) new_hash THEN
        RETURN NOT (new_hash::bigint OPERATOR(pg_catalog.&) 4294967295)
                   OPERATOR(pg_catalog.<@) shardring.settled()
           AND shardring.guard(new_hash);
    END IF;
    RETURN (SELECT pg_catalog.bool_or(shardring.guard(hash))
              FROM pg_catalog.unnest(ARRAY[old_hash, new_hash]) AS hash);
END $$;
CALL shardring.permit('shardring.guard(int4, int4)', 'PUBLIC');
