-- No rollback undoes setval, unless its transaction has altered the sequence before. So if the
-- operator's SQL may call setval, this alters every sequence, to what it is already.
--
-- It runs on the application's search path.
DO $$
DECLARE
    path pg_catalog.text := pg_catalog.current_setting('search_path');
BEGIN
    SET LOCAL search_path = pg_catalog, pg_temp;
    IF shardring.calls_setval(current_setting('shardring.ddl')) THEN
        EXECUTE (SELECT concat(string_agg(format('ALTER SEQUENCE %s INCREMENT %s;',
                                                 seqrelid::regclass, seqincrement), ''))
                   FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid
                  WHERE c.relpersistence <> 't' AND pg_has_role(c.relowner, 'USAGE')
                    AND has_schema_privilege(c.relnamespace, 'USAGE'));
    END IF;
    PERFORM set_config('search_path', path, true);
END $$;
