-- Watches the open transaction of the backend shardring.watched until it ends, and ends it if the
-- application would suffer. It needs nothing from its client, which may be suspended or cut off.
--
-- Others may wait for it for shardring.patience milliseconds in all, or without limit if that is 0.
-- Unless shardring.counts_work is on, only the time that the backend waits for locks is counted.
--
-- It is no function of the shard, since it also watches the upgrade that installs those.
SET client_connection_check_interval = 0;
DO $$
DECLARE
    watched     int := current_setting('shardring.watched');
    patience    interval := nullif(current_setting('shardring.patience'), '0') || ' ms';
    counts_work bool := current_setting('shardring.counts_work');
    turnstile   oid := coalesce(to_regclass('shardring.turnstile')::oid, 0);
    map_table   oid := coalesce(to_regclass('shardring.cluster')::oid, 0);
    this_db     oid := (SELECT oid FROM pg_database WHERE datname = current_database());
    its_id      text := (SELECT virtualxid FROM pg_locks
                          WHERE (pid, locktype, mode) = (watched, 'virtualxid', 'ExclusiveLock'));
    -- The server's own timeouts. They are hidden where our role has its own.
    defaults    text[] := ARRAY(
        SELECT name || '=' || reset_val FROM pg_settings
         WHERE name IN ('lock_timeout', 'statement_timeout')
           AND NOT EXISTS (SELECT FROM pg_db_role_setting s, unnest(setconfig) AS c
                            WHERE pg_get_userbyid(setrole) = session_user AND c ^@ (name || '=')));

    moment      timestamptz := clock_timestamp();
    before      timestamptz;
    backend     record;
    last_change timestamptz;
    locks       pg_locks[]; -- the backend's, and all that are waited for
    awaited     pg_locks;   -- by the backend
    first_wait  timestamptz;
    spent       interval := '0'; -- of the patience
    silent      interval := '0'; -- how long the backend has been waiting for its client
    holders     text;
    reason      text;
    timeout     text;
BEGIN
    LOOP
        before := moment;
        moment := clock_timestamp();

        -- The backend before its locks, so that one that is idle after a rollback is left alone.
        PERFORM pg_stat_clear_snapshot();
        SELECT coalesce(wait_event_type, '') AS waits_for, state_change,
               wait_event = 'SyncRep' OR (state = 'active' AND query = 'COMMIT') AS commits
          INTO backend FROM pg_stat_get_activity(watched);
        locks := ARRAY(SELECT l FROM pg_locks l WHERE pid = watched OR NOT granted);
        EXIT WHEN NOT EXISTS (SELECT FROM unnest(locks)
                               WHERE (pid, virtualxid) = (watched, its_id));

        -- Only operators wait for the map's table. OFFSET keeps the costly test for the last.
        SELECT since INTO first_wait
          FROM (SELECT pid, coalesce(waitstart, moment) AS since FROM unnest(locks)
                 WHERE NOT granted AND relation IS DISTINCT FROM map_table
                 ORDER BY since OFFSET 0) AS waiter
         WHERE watched = ANY (pg_blocking_pids(pid)) LIMIT 1;
        silent := CASE WHEN backend.waits_for = 'Client' AND backend.state_change = last_change
                       THEN silent + (moment - before) ELSE '0' END;
        last_change := backend.state_change;
        IF first_wait IS NULL THEN
            spent := '0';
        ELSIF counts_work OR backend.waits_for = 'Lock' THEN
            spent := spent + (moment - greatest(before, first_wait));
        END IF;

        -- Where nobody waits there is no hurry, but the watch must end.
        IF spent >= patience OR (counts_work AND silent >= patience + '5 s') THEN
            reason := coalesce(reason, 'pause');
        END IF;

        IF backend.waits_for = 'Lock' THEN
            awaited := coalesce((SELECT l FROM unnest(locks) l WHERE pid = watched AND NOT granted),
                                awaited);
            -- A prepared transaction has no pid.
            SELECT coalesce(array_agg(DISTINCT virtualtransaction)::text, holders) INTO holders
              FROM pg_locks
             WHERE coalesce(pid, 0) = ANY ((SELECT pg_blocking_pids(watched))::int[])
               AND (pid IS NOT NULL OR relation = awaited.relation
                    OR transactionid = awaited.transactionid);

            -- The server would end whichever side looks for the deadlock first. It ends nobody if
            -- it can reorder a queue, so this asks for a lock that the backend has been granted.
            IF EXISTS (WITH RECURSIVE ahead(pid) AS (
                           SELECT watched UNION SELECT unnest(pg_blocking_pids(pid)) FROM ahead)
                       SELECT FROM ahead JOIN unnest(locks) l USING (pid)
                        WHERE NOT l.granted AND watched = ANY (pg_blocking_pids(pid))
                          AND (l.locktype <> 'relation' OR l.relation IN (
                                   SELECT relation FROM unnest(locks)
                                    WHERE pid = watched AND granted))) THEN
                reason := coalesce(reason, 'deadlock');
            END IF;
        END IF;

        -- The guard lifts a waiter's timeouts at the turnstile. At other locks they run, and only
        -- those of its role, its database and the server can be known. set_config adds the unit.
        IF first_wait IS NOT NULL AND reason IS NULL
           AND (counts_work OR backend.waits_for = 'Lock') THEN
            SELECT format('role "%s" has %s = %s', pg_get_userbyid(a.usesysid), t.name, t.value)
              INTO timeout
              FROM unnest(locks) l JOIN pg_stat_get_activity(NULL) a USING (pid),
                   LATERAL (SELECT DISTINCT ON (1) split_part(c, '=', 1) AS name,
                                   set_config('lock_timeout', split_part(c, '=', 2), true) AS value
                              FROM (SELECT setrole, setdatabase, setconfig FROM pg_db_role_setting
                                     WHERE setrole IN (0, a.usesysid)
                                       AND setdatabase IN (0, this_db)
                                    UNION ALL SELECT NULL, NULL, defaults) AS s,
                                   unnest(setconfig) AS c
                             WHERE c ~ '^(lock|statement)_timeout='
                             ORDER BY 1, setrole DESC NULLS LAST, setdatabase DESC) AS t
             WHERE NOT l.granted AND l.locktype <> 'advisory'
               AND coalesce(l.relation, 1) NOT IN (turnstile, map_table)
               AND CASE WHEN moment - l.waitstart >= 0.75 * nullif(t.value, '0')::interval
                        THEN watched = ANY (pg_blocking_pids(pid)) END
             LIMIT 1;
            SET LOCAL lock_timeout = 0;
            reason := CASE WHEN timeout IS NOT NULL THEN 'timeout' END;
        END IF;

        -- A commit is left alone: cancelled, it would succeed without its synchronous standby.
        -- A backend that waits for its client, to read or to write, does not obey a cancel.
        IF reason IS NOT NULL AND backend.commits IS NOT TRUE THEN
            IF backend.waits_for = 'Client' THEN
                PERFORM pg_terminate_backend(watched);
            ELSE
                PERFORM pg_cancel_backend(watched);
            END IF;
        END IF;

        -- Tells schema/shard/is_watched.sql that the watch has begun.
        PERFORM pg_advisory_xact_lock_shared(1397902922, watched), pg_sleep(0.004);
    END LOOP;

    PERFORM set_config('shardring.verdict',
                       ARRAY[reason, timeout, holders, awaited.relation::regclass::text,
                             awaited.mode]::text, true);
END $$;
SELECT verdict[1], verdict[2], verdict[3], verdict[4], verdict[5]
  FROM CAST(current_setting('shardring.verdict') AS text[]) AS verdict;
