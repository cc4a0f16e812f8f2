-- Takes a megabyte of disk for each of the two reserves, unless they have it. A crash empties them.
DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY '{shardring.reserve_to_abort,shardring.reserve_to_close}'::text[] LOOP
        IF to_regclass(name) IS NULL THEN
            EXECUTE format('CREATE UNLOGGED TABLE %s (filler char(1000)) WITH (fillfactor = 10)',
                           name);
            CALL shardring.seal(name::regclass, 'CURRENT_USER');
        END IF;
        IF pg_relation_size(name::regclass) = 0 THEN
            EXECUTE format('INSERT INTO %s SELECT '''' FROM generate_series(1, 128)', name);
        END IF;
    END LOOP;
END $$;
