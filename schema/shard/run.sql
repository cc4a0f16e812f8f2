-- Runs the script in the setting shardring.script, which makes or upgrades the shardring schema.
-- It is not part of this statement, since the server logs the statement at each lock timeout.
DO $$
DECLARE
    caller   text := current_setting('role');
    patience text := current_setting('lock_timeout');
    checks   text := current_setting('check_function_bodies');
    step     text;
BEGIN
    -- What is new gets the owner of what is there, even if a superuser runs this.
    PERFORM set_config('role', pg_get_userbyid(nspowner), true)
       FROM pg_namespace WHERE nspname = 'shardring';

    -- An upgrade is a pause, and brings its own limit. A former shard that is added again has none.
    PERFORM set_config('lock_timeout', '100ms', true) WHERE patience = '0';

    -- All locks come first. Routed statements need none of them.
    FOR step IN
        SELECT sql
          FROM (VALUES (1, 'SELECT pg_advisory_xact_lock(1397902919, 3)'), -- LOCK_REFERENCE_WRITE
                       (2, 'LOCK shardring.cluster IN EXCLUSIVE MODE') -- a cutover in flight
                UNION ALL
                -- LOCK on a view would take its tables too. Readers lock outer views first.
                SELECT 3 + rank() OVER (ORDER BY oid DESC),
                       format(CASE relkind WHEN 'v' THEN 'ALTER VIEW %s OWNER TO CURRENT_USER'
                                           ELSE 'LOCK %s' END, oid::regclass)
                  FROM pg_class
                 WHERE relnamespace = to_regnamespace('shardring') AND relkind IN ('r', 'v')
                   AND relname NOT IN ('cluster', 'strays', 'turnstile', 'arrival_writes')
                   AND relname !~ '^log_|\d' -- neither logs, nor rows that were set aside
               ) AS locks(position, sql)
         WHERE to_regnamespace('shardring') IS NOT NULL
         ORDER BY position
    LOOP
        EXECUTE step;
    END LOOP;

    -- To compile every function now would make the locks last longer. The tests do that.
    SET LOCAL check_function_bodies = off;
    EXECUTE current_setting('shardring.script');
    PERFORM set_config('role', caller, true), set_config('lock_timeout', patience, true),
            set_config('check_function_bodies', checks, true);
END $$
