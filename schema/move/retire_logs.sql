-- Unless some move's tokens are leaving, stops all logging and lists the logs, to be dropped.
-- Each mark has made one; in format 1, one for each table.
DO $$
DECLARE
    note regproc;
BEGIN
    LOCK shardring.cluster IN EXCLUSIVE MODE;
    FOR note IN SELECT oid FROM pg_proc
                 WHERE pronamespace = 'shardring'::regnamespace AND proname ~ '^note_\d+$'
                   AND prosecdef AND isempty(shardring.leaving()) LOOP
        EXECUTE format('CREATE OR REPLACE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql '
                       'AS ''BEGIN RETURN NULL; END''', note);
    END LOOP;
END $$;

SELECT oid::regclass FROM pg_class
 WHERE relnamespace = 'shardring'::regnamespace AND relkind = 'r' AND relname LIKE 'log\_%'
   AND isempty(shardring.leaving());
