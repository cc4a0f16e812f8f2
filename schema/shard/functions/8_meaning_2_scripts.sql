-- Running the steps of a schema change, and noting for migrations/meaning what each one did.

-- How often this transaction has scanned each table, and how many rows it has written there. Its
-- "shape" changes with each column, index or constraint of it, or of its fellow partitions.
CREATE OR REPLACE FUNCTION shardring.activity() RETURNS jsonb
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH definition(relation, ctid, xmin) AS (
        SELECT coalesce(indrelid, c.oid), c.ctid, c.xmin
          FROM pg_class c LEFT JOIN pg_index ON indexrelid = c.oid
        UNION ALL
        SELECT attrelid, ctid, xmin FROM pg_attribute WHERE attnum > 0
        UNION ALL
        SELECT unnest(ARRAY[conrelid, confrelid]), ctid, xmin FROM pg_constraint
    ),
    shapes AS (
        SELECT relation, sum(sum(hashtext(concat(ctid, xmin))))
                         OVER (PARTITION BY shardring.root_of(relation)) AS shape
          FROM definition WHERE relation >= 16384 GROUP BY relation
    )
    SELECT coalesce(jsonb_object_agg(c.oid, jsonb_build_object(
               'scans', pg_stat_get_xact_numscans(c.oid)
                        + (SELECT coalesce(sum(pg_stat_get_xact_numscans(indexrelid)), 0)
                             FROM pg_index WHERE indrelid = c.oid),
               'writes', pg_stat_get_xact_tuples_inserted(c.oid)
                         + pg_stat_get_xact_tuples_updated(c.oid)
                         + pg_stat_get_xact_tuples_deleted(c.oid),
               'shape', shape)), '{}')
      FROM pg_class c JOIN shapes ON relation = c.oid WHERE c.relkind IN ('r', 'm')
$$;
CALL shardring.permit('shardring.activity()', 'PUBLIC');

-- The first function named in the code that may use what is not the same on every shard, and that
-- thing; NULL if there is none.
CREATE OR REPLACE FUNCTION shardring.doubtful_call(code text, roles jsonb) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT min(routine::regproc || ', which may use '
                       || shardring.routine_reach(routine, roles))
              FROM shardring.named_in(code) WHERE routine IS NOT NULL);
END $$;
CALL shardring.permit('shardring.doubtful_call(text, jsonb)', 'PUBLIC');

-- The tables whose rows a statement has read or written, given the activity before it.
--
-- Making an index or a constraint scans a table too. So if the statement has changed that table, a
-- scan counts only if its text, strings included, may hold a query on a table of the user's.
CREATE OR REPLACE FUNCTION shardring.touched(statement text, before jsonb, roles jsonb)
RETURNS jsonb LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $body$
DECLARE
    after   CONSTANT jsonb := shardring.activity();
    source  CONSTANT text := format($$(?:\m(?:from|join|update)\M|,)[\s(]*(?:only\s+)?$$
                                    || $$(?:%1$s\s*\.\s*)?(%1$s)$$, shardring.name_pattern());
    trigger CONSTANT text := $$\mexecute\s+(function|procedure)[^(]*$$; -- which is not called
    queried CONSTANT bool :=
        statement ~* $$\m(from|join|update)\s+(only\s+)?(%|'\s*\|\|)$$
        OR shardring.doubtful_call(regexp_replace(statement, trigger, '', 'gi'), roles) IS NOT NULL
        OR EXISTS (SELECT FROM regexp_matches(statement, source, 'gi') m, shardring.named_in(m[1])
                    WHERE shardring.role_of(relation, roles)
                          NOT IN ('reference', 'local', 'system'));
BEGIN
    IF NOT current_setting('track_counts')::bool THEN
        RAISE 'cannot tell which rows a DO block or a function uses while track_counts is off'
        USING HINT = 'Turn it on, or give --per-shard.';
    END IF;
    RETURN (SELECT coalesce(jsonb_agg(t), '[]') FROM (
        SELECT CASE WHEN after ? key THEN key::oid::regclass::text ELSE 'a dropped table' END
               AS name,
               coalesce(shardring.role_of(key::oid, roles), roles -> key ->> 'role', 'new') AS role,
               shardring.root_of(key::oid)::int8 AS root,
               (queried OR a.value -> 'shape' = b.value -> 'shape') IS TRUE
               AND (a.value -> 'scans' = coalesce(b.value -> 'scans', '0')) IS NOT TRUE AS read,
               (a.value -> 'writes' > coalesce(b.value -> 'writes', '0')) IS TRUE AS written
          FROM jsonb_each(after) a FULL JOIN jsonb_each(before) b USING (key)) AS t
         WHERE read OR written);
END $body$;
CALL shardring.permit('shardring.touched(text, jsonb, jsonb)', 'PUBLIC');

-- Runs a step, and gives what it asks for. migrations/meaning/script.h has its members. This runs
-- on the script's search path, which the step may change.
CREATE OR REPLACE FUNCTION shardring.run_step(step jsonb, roles jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    sql    pg_catalog.text := step OPERATOR(pg_catalog.->>) 'sql';
    query  pg_catalog.text := step OPERATOR(pg_catalog.->>) 'query';
    facts  pg_catalog.jsonb;
    before pg_catalog.jsonb;
    call   pg_catalog.text;
    used   pg_catalog.jsonb;
    made   pg_catalog.int8;
BEGIN
    IF query IS NOT NULL THEN
        facts := shardring.describe(query, roles, false);
    END IF;
    IF step OPERATOR(pg_catalog.?) 'computes' THEN
        call := shardring.doubtful_call(shardring.code_of(sql), roles);
    END IF;
    IF step OPERATOR(pg_catalog.?|) '{hidden,fills}' THEN
        SET LOCAL max_parallel_workers_per_gather = 0; -- a worker's scans are not counted here
        before := shardring.activity();
    END IF;

    EXECUTE sql;

    IF step OPERATOR(pg_catalog.?) 'hidden' THEN
        used := shardring.touched(sql, before, roles);
    ELSIF step OPERATOR(pg_catalog.?) 'fills' THEN
        made := (SELECT pg_catalog.min(t::pg_catalog.int8)
                   FROM pg_catalog.jsonb_object_keys(shardring.activity()) AS t
                  WHERE NOT before OPERATOR(pg_catalog.?) t);
    END IF;
    RETURN pg_catalog.jsonb_build_object('facts', facts, 'call', call,
                                         'touched', used, 'made', made);
END $$;
CALL shardring.permit('shardring.run_step(jsonb, jsonb)', 'PUBLIC');
