-- Running a statement that makes one of the application's objects, which may fail.

-- Notes an object that cannot be made, so that the rest can go on. An error that is no fault of the
-- object's, such as a lock timeout or a full disk, is raised again.
CREATE OR REPLACE PROCEDURE shardring.omit(label text, state text, message text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF state ~ '^(08|25|40|53|55P03|57|58030)' THEN
        RAISE USING ERRCODE = state, MESSAGE = message;
    END IF;
    INSERT INTO shardring.omitted SELECT label, message WHERE label IS NOT NULL
        ON CONFLICT DO NOTHING;
END $$;

-- Says that the server's table of locks is full. The value is enough to drop the described
-- relations and make them again: each has two types, and each view a rule and two triggers.
CREATE OR REPLACE PROCEDURE shardring.refuse_locks(relations jsonb, shards int)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    locks CONSTANT int := (SELECT sum(CASE r ->> 'kind' WHEN 'sharded' THEN 8 * shards + 24
                                                        ELSE 12 END)
                             FROM jsonb_array_elements(relations) AS r);
BEGIN
    RAISE out_of_memory
    USING MESSAGE = 'out of shared memory for locks',
          DETAIL = format('One transaction makes the schema, and takes up to %s locks.', locks),
          HINT = format('Raise max_locks_per_transaction to %s on the gateway''s server and its '
                        'standbys, and restart them.',
                        greatest(2 * current_setting('max_locks_per_transaction')::int,
                                 locks / current_setting('max_connections')::int + 1));
END $$;

-- The SET clause restores the caller's path.
CREATE OR REPLACE PROCEDURE shardring.run(statement text, path text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM set_config('search_path', path, true);
    EXECUTE statement;
END $$;

-- Runs it, and gives NULL. Or else it gives the column that the server misses in a GROUP BY.
CREATE OR REPLACE FUNCTION shardring.run_or_name_column(statement text, path text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    names text[];
BEGIN
    CALL shardring.run(statement, path);
    RETURN NULL;
EXCEPTION WHEN grouping_error THEN
    names := regexp_match(SQLERRM, '["«»] ?([^.]+)[.](.+[^ ]|.) ?["«»]');
    IF names IS NULL THEN
        RAISE;
    END IF;
    RETURN format(CASE names[2] WHEN '*' THEN '%I.*' ELSE '%I.%I' END, names[1], names[2]);
END $$;

-- Runs a statement that a shard has accepted. There, GROUP BY a primary key stands for all columns
-- of its table. Here tables are views, so each column that the server misses is added.
--
-- It is tried in each GROUP BY in turn, and kept only if the server then no longer misses it. So
-- that GROUP BY has the table's primary key, and the groups stay the same.
CREATE OR REPLACE PROCEDURE shardring.run_grouped(statement text, path text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    clause  CONSTANT text := 'GROUP BY (DISTINCT )?';
    missing text := shardring.run_or_name_column(statement, path);
    next    text;
    wider   text;
BEGIN
    <<columns>>
    WHILE missing IS NOT NULL LOOP
        FOR n IN 1..regexp_count(statement, clause) LOOP
            wider := overlay(statement PLACING missing || ', '
                             FROM regexp_instr(statement, clause, 1, n, 1) FOR 0);
            BEGIN
                next := shardring.run_or_name_column(wider, path);
            EXCEPTION WHEN syntax_error_or_access_rule_violation THEN
                CONTINUE;
            END;
            CONTINUE WHEN next = missing;
            statement := wider;
            missing := next;
            CONTINUE columns;
        END LOOP;
        RAISE grouping_error USING MESSAGE = format('column %s is not in GROUP BY', missing);
    END LOOP;
END $$;
