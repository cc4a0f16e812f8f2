-- No rollback undoes setval, unless its transaction has altered the sequence before. So if the
-- operator's SQL may call setval, this alters every sequence, to what it is already.
--
-- It runs on the application's search path.
DO $$
DECLARE
    path pg_catalog.text := pg_catalog.current_setting('search_path');
    sql  pg_catalog.text := pg_catalog.lower(pg_catalog.current_setting('shardring.ddl'));
BEGIN
    SET LOCAL search_path = pg_catalog, pg_temp;
    IF sql ~ '\msetval\M'
       OR EXISTS (SELECT FROM pg_proc
                   WHERE oid >= 16384 AND strpos(sql, lower(proname)) > 0
                     AND coalesce(pg_get_function_sqlbody(oid), prosrc) ~* '\msetval\M') THEN
        EXECUTE (SELECT concat(string_agg(format('ALTER SEQUENCE %s INCREMENT %s;',
                                                 seqrelid::regclass, seqincrement), ''))
                   FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid
                  WHERE c.relpersistence <> 't' AND pg_has_role(c.relowner, 'USAGE')
                    AND has_schema_privilege(c.relnamespace, 'USAGE'));
    END IF;
    PERFORM set_config('search_path', path, true);
END $$;
