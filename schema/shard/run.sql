-- Runs the script in the setting shardring.script, which makes or upgrades the shardring schema.
-- It is not part of this statement, since the server logs the statement at each lock timeout.
DO $$
DECLARE
    caller   text := current_setting('role');
    patience text := current_setting('lock_timeout');
    checks   text := current_setting('check_function_bodies');
BEGIN
    -- What is new gets the owner of what is there, even if a superuser runs this.
    PERFORM set_config('role', pg_get_userbyid(nspowner), true)
       FROM pg_namespace WHERE nspname = 'shardring';

    -- An upgrade is a pause, and brings its own limit. A former shard that is added again has none.
    PERFORM set_config('lock_timeout', '100ms', true) WHERE patience = '0';

    -- A cutover may be in flight. Only operators wait for this lock; stop.sql takes the others.
    IF to_regclass('shardring.cluster') IS NOT NULL THEN
        LOCK shardring.cluster IN EXCLUSIVE MODE;
    END IF;

    -- To compile every function now would make the locks last longer. The tests do that.
    SET LOCAL check_function_bodies = off;
    EXECUTE current_setting('shardring.script');
    PERFORM set_config('role', caller, true), set_config('lock_timeout', patience, true),
            set_config('check_function_bodies', checks, true);
END $$
