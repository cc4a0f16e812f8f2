-- Ends the backend in the setting shardring.guarded, once its lease has run out and another session
-- waits for one of its locks. If none does, the backend may go on for shardring.dead_after more
-- milliseconds. This needs no word from shardctl, and works whatever that backend is doing.
DO $$
DECLARE
    guarded int := current_setting('shardring.guarded');
    started timestamptz := (SELECT backend_start FROM pg_stat_get_activity(guarded));
    expires int8 := extract(epoch FROM clock_timestamp()) * 1000; -- until probe.sql says otherwise
    lease   text;
    overdue int8;
BEGIN
    WHILE EXISTS (SELECT FROM pg_stat_get_activity(guarded) WHERE backend_start = started) LOOP
        SELECT max(split_part(application_name, ' ', 4)) INTO lease FROM pg_stat_get_activity(NULL)
         WHERE application_name ~ ('^shardctl probe ' || guarded || '( [0-9]{1,18})?$')
           AND usesysid = (SELECT oid FROM pg_roles WHERE rolname = session_user);
        EXIT WHEN lease = '';
        expires := coalesce(lease::int8, expires);
        overdue := extract(epoch FROM clock_timestamp()) * 1000 - expires;
        IF overdue > 0 THEN
            PERFORM pg_terminate_backend(guarded)
              WHERE overdue > current_setting('shardring.dead_after')::int8
                 OR EXISTS (SELECT FROM pg_locks
                             WHERE NOT granted AND guarded = ANY (pg_blocking_pids(pid)));
        END IF;
        PERFORM pg_sleep(0.02);
        COMMIT; -- so that nobody waits for this transaction, and the activity is read again
    END LOOP;
END $$
