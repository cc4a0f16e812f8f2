-- Ends the work of the backend shardring.watched if the application would suffer. It needs nothing
-- from its client, which may be suspended or cut off. It runs while that backend has either of these:
--
-- A lease, whose end probe.sql puts in its session's name. After that, the backend is ended as soon
-- as another waits for it, or else after shardring.dead_after milliseconds. A decider is
-- ended at once, since others may be waiting for its prepared parts on other shards.
--
-- A pause: a transaction with the advisory lock (1397902922, n). Others may wait for it for n
-- milliseconds in all, or without limit if n is 0. With 1397902923, only the time counts for which
-- it waits for locks itself. If it also has 1397902924, the statement in shardring.end_readers ends
-- the gateway's readers in its way. The backend is in the lock's queue then, so no new one gets ahead.
--
-- It sends an INFO when it starts, and when a pause begins or ends. The last has the verdict.
-- It is no function of the shard, since it also watches the upgrade that installs those.
DO $$
DECLARE
    watched     int := current_setting('shardring.watched');
    dead_after  interval := current_setting('shardring.dead_after') || ' ms';
    turnstile   oid := coalesce(to_regclass('shardring.turnstile')::oid, 0);
    second_turnstile oid := coalesce(to_regclass('shardring.second_turnstile')::oid, 0);
    map_table   oid := coalesce(to_regclass('shardring.cluster')::oid, 0);
    this_db     oid := (SELECT oid FROM pg_database WHERE datname = current_database());
    -- The server's own timeouts. They are hidden where our role has its own.
    defaults    text[] := ARRAY(
        SELECT name || '=' || reset_val FROM pg_settings
         WHERE name IN ('lock_timeout', 'statement_timeout')
           AND NOT EXISTS (SELECT FROM pg_db_role_setting s, unnest(setconfig) AS c
                            WHERE pg_get_userbyid(setrole) = session_user AND c ^@ (name || '=')));

    moment      timestamptz;
    before      timestamptz;
    backend     record;
    locks       pg_locks[]; -- the backend's, and all that are waited for
    first_wait  timestamptz;
    lease       text;
    expires     timestamptz;
    lapsed      bool;
    awake       timestamptz := '-infinity'; -- since the server last stood still

    -- Of the pause.
    mark        pg_locks;
    its_id      text;
    patience    interval;
    counts_work bool;
    last_change timestamptz;
    awaited     pg_locks;
    spent       interval; -- of the patience
    silent      interval; -- how long the backend has been waiting for its client
    holders     text;
    ended       int; -- of the gateway's readers
    reason      text;
    timeout     text;
BEGIN
    LOOP
        PERFORM pg_sleep(CASE WHEN its_id IS NULL THEN 0.02 ELSE 0.004 END) WHERE moment IS NOT NULL;
        COMMIT; -- so that nobody waits for this transaction, and the activity is read again
        before := moment;
        moment := clock_timestamp();

        -- The backend before its locks, so that one that is idle after a rollback is left alone.
        SELECT pid, coalesce(wait_event_type, '') AS waits_for, state_change,
               application_name = 'shardctl decide' AS decides
          INTO backend FROM pg_stat_get_activity(watched);
        locks := ARRAY(SELECT l FROM pg_locks l WHERE pid = watched OR NOT granted);
        -- After a restart, the pid may be a stranger's. Ours has the mark of a shardctl.
        IF NOT EXISTS (SELECT FROM unnest(locks)
                        WHERE (pid, locktype, classid) = (watched, 'advisory', 1397902920)) THEN
            backend.pid := NULL;
        END IF;
        mark := (SELECT l FROM unnest(locks) l
                  WHERE (pid, locktype) = (watched, 'advisory')
                    AND classid IN (1397902922, 1397902923) LIMIT 1);

        -- A probe that shardctl has given up may live on beside the present one.
        SELECT split_part(application_name, ' ', 4) INTO lease FROM pg_stat_get_activity(NULL)
         WHERE application_name ~ ('^shardctl probe ' || watched || '( [0-9]{1,15})?$')
           AND pg_get_userbyid(usesysid) = session_user
         ORDER BY state_change DESC LIMIT 1;
        IF FOUND THEN
            expires := to_timestamp(nullif(lease, '')::float8 / 1000);
        END IF;

        IF before IS NULL OR mark.virtualtransaction IS DISTINCT FROM its_id THEN
            RAISE INFO '%', json_build_object('reason', reason, 'timeout', timeout,
                                              'holders', holders, 'mode', awaited.mode,
                                              'relation', nullif(nullif(awaited.relation, turnstile),
                                                                 second_turnstile)::regclass);
            its_id := mark.virtualtransaction;
            patience := nullif(mark.objid, 0) || ' ms';
            counts_work := mark.classid = 1397902922;
            SELECT '0', '0', NULL, NULL, NULL INTO spent, silent, holders, reason, timeout;
            awaited := NULL;
            -- A pause is watched to its end, even if shardctl closes this connection.
            PERFORM set_config('client_connection_check_interval', '0', false)
              WHERE its_id IS NOT NULL;
        END IF;
        EXIT WHEN its_id IS NULL AND (expires IS NULL OR backend.pid IS NULL);

        -- A server that stood still, or whose clock was set, could not hear from shardctl.
        IF moment - before > '1 s' THEN
            awake := moment;
        END IF;
        CONTINUE WHEN its_id IS NULL AND moment < expires;

        -- Only operators wait for the map's table. OFFSET keeps the costly test for the last.
        SELECT since INTO first_wait
          FROM (SELECT pid, coalesce(waitstart, moment) AS since FROM unnest(locks)
                 WHERE NOT granted AND relation IS DISTINCT FROM map_table
                 ORDER BY since OFFSET 0) AS waiter
         WHERE watched = ANY (pg_blocking_pids(pid)) LIMIT 1;

        lapsed := moment >= expires AND moment > awake + '0.4 s'
                  AND (first_wait IS NOT NULL OR backend.decides OR moment - expires > dead_after);
        CONTINUE WHEN its_id IS NULL AND lapsed IS NOT TRUE;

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

            ended := 0;
            IF EXISTS (SELECT FROM unnest(locks)
                        WHERE (pid, locktype, classid) = (watched, 'advisory', 1397902924)) THEN
                BEGIN
                    EXECUTE current_setting('shardring.end_readers') USING watched;
                    GET DIAGNOSTICS ended = ROW_COUNT;
                EXCEPTION WHEN insufficient_privilege THEN
                    NULL; -- the right was revoked just now, so they are waited for
                END;
            END IF;

            -- The server would end whichever side looks for the deadlock first. It ends nobody if
            -- it can reorder a queue, so this asks for a lock that the backend has been granted.
            IF ended = 0 AND
               EXISTS (WITH RECURSIVE ahead(pid) AS (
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
               AND coalesce(l.relation, 1) NOT IN (turnstile, second_turnstile, map_table)
               AND CASE WHEN moment - l.waitstart >= 0.75 * nullif(t.value, '0')::interval
                        THEN watched = ANY (pg_blocking_pids(pid)) END
             LIMIT 1;
            SET LOCAL lock_timeout = 0;
            reason := CASE WHEN timeout IS NOT NULL THEN 'timeout' END;
        END IF;

        -- A backend that waits for its client, to read or to write, does not obey a cancel.
        -- A commit is left alone: ended, it would succeed without its synchronous standby.
        -- A PREPARE may be ended: the write is then rolled back on all shards.
        IF lapsed OR (its_id IS NOT NULL AND reason IS NOT NULL) THEN
            PERFORM pg_stat_clear_snapshot();
            PERFORM CASE WHEN lapsed OR backend.waits_for = 'Client'
                         THEN pg_terminate_backend(pid) ELSE pg_cancel_backend(pid) END
               FROM pg_stat_get_activity(watched)
              WHERE (wait_event = 'SyncRep' OR application_name = 'shardctl commit'
                     OR (state = 'active' AND query = 'COMMIT')) IS NOT TRUE;
        END IF;
    END LOOP;
END $$
