-- Proving that a query reads only the rows that shardring.owns() lets through.

CREATE OR REPLACE FUNCTION shardring.refuse_fanout(detail text, hint text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'cannot make sure that this query sees each row once'
    USING ERRCODE = 'SR010', DETAIL = detail, HINT = hint;
END $$;
CALL shardring.permit('shardring.refuse_fanout(text, text)', 'PUBLIC');

-- Refuses code that may reach a sharded or foreign table unseen by a plan: through a function,
-- however that is declared, a materialized view or another table's policy. A sharded table's own
-- policies can only hide its rows, and are not followed.
CREATE OR REPLACE FUNCTION shardring.check_reach(code text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    sharded CONSTANT oid[] := ARRAY(SELECT relation FROM shardring.sharded());
    culprit record;
BEGIN
    SELECT * INTO culprit FROM shardring.reached(code, sharded)
     WHERE body IS NULL
        OR within IS NOT NULL
           AND (shardring.root_of(relation) = ANY (sharded)
                OR relation IN (SELECT ftrelid FROM pg_foreign_table)
                OR (SELECT pronamespace FROM pg_proc WHERE oid = routine)
                   = 'shardring'::regnamespace)
     ORDER BY relation, routine, within LIMIT 1;

    IF culprit.relation IS NOT NULL THEN
        PERFORM shardring.refuse_fanout(
            format('It may use %s, which may read %s.', culprit.within, culprit.relation::regclass),
            'Read the table in the query itself, or in a plain view.');
    ELSIF culprit.body IS NOT NULL THEN
        PERFORM shardring.refuse_fanout(
            format('It may use %s, which calls shardring.owns.', culprit.within),
            'Leave that call out. A fan-out filters the rows by itself.');
    ELSIF FOUND THEN
        PERFORM shardring.refuse_fanout(
            format('It may use function %s, which may read any table.',
                   culprit.routine::regprocedure),
            'Write the function in SQL, or in PL/pgSQL without EXECUTE.');
    END IF;
END $$;
CALL shardring.permit('shardring.check_reach(text)', 'PUBLIC');

-- Arguments for shardring_probe that are all NULL; no row if it takes none. An element of an empty
-- array is NULL even in a domain that allows none.
CREATE OR REPLACE FUNCTION shardring.probe_nulls() RETURNS SETOF text
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT format('(%s)', string_agg(CASE (SELECT typtype FROM pg_type WHERE oid = type) WHEN 'd'
                                     THEN format('(ARRAY[]::%s[])[1]', type) ELSE 'NULL' END,
                                     ', ' ORDER BY n))
      FROM pg_prepared_statement() AS probe, unnest(parameter_types) WITH ORDINALITY AS p(type, n)
     WHERE probe.name = 'shardring_probe' GROUP BY probe.name;
END;
CALL shardring.permit('shardring.probe_nulls()', 'PUBLIC');

-- The plan of shardring_probe that holds for all values of its parameters.
CREATE OR REPLACE FUNCTION shardring.explain_probe() RETURNS jsonb
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_partition_pruning = on AS $$
DECLARE
    nulls pg_catalog.text;
    plan  pg_catalog.json;
BEGIN
    SELECT * INTO nulls FROM shardring.probe_nulls();
    IF FOUND THEN
        SET LOCAL enable_partition_pruning = off; -- the NULLs would prune every partition
    END IF;
    EXECUTE pg_catalog.concat('EXPLAIN (VERBOSE, FORMAT JSON) EXECUTE shardring_probe', nulls)
       INTO plan;
    DEALLOCATE shardring_probe;
    RETURN plan;
END $$;
CALL shardring.permit('shardring.explain_probe()', 'PUBLIC');

-- What a plan's filter joins by AND. EXPLAIN puts every other AND in parentheses.
CREATE OR REPLACE FUNCTION shardring.terms_of(filter text) RETURNS SETOF text
LANGUAGE sql IMMUTABLE
BEGIN ATOMIC
    SELECT term
      FROM (SELECT term, sum(regexp_count(bare, '[(]') - regexp_count(bare, '[)]'))
                         OVER (ORDER BY n) AS depth
              FROM string_to_table(regexp_replace(shardring.code_of(filter), '^[(](.*)[)]$', '\1'),
                                   ' AND ') WITH ORDINALITY AS terms(term, n),
                   regexp_replace(term, '"[^"]*"', '', 'g') AS bare) AS terms
     WHERE depth = 0;
END;
CALL shardring.permit('shardring.terms_of(text)', 'PUBLIC');

-- A plan's scans of tables.
CREATE OR REPLACE FUNCTION shardring.scan_nodes(plan jsonb) RETURNS TABLE (node jsonb, scanned oid)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT node, c.oid
      FROM jsonb_path_query(plan, 'strict $.** ? (exists (@."Relation Name"))') AS node
      JOIN pg_namespace n ON n.nspname = (node ->> 'Schema')::name
      JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = (node ->> 'Relation Name')::name;
END;
CALL shardring.permit('shardring.scan_nodes(jsonb)', 'PUBLIC');

-- Their facts. A sharded table's scan has its key, and the type in which owns() takes that.
CREATE OR REPLACE FUNCTION shardring.scans_of(plan jsonb)
RETURNS TABLE (relation oid, alias text, filter text, has_policies bool, key name, key_type text)
LANGUAGE plpgsql STABLE ROWS 3 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT shardring.root_of(scanned), node ->> 'Alias', node ->> 'Filter',
           EXISTS (SELECT FROM pg_class WHERE oid IN (scanned, s.relation) AND relrowsecurity),
           s.key_column,
           (SELECT CASE typcategory WHEN 'N' THEN 'bigint' WHEN 'S' THEN 'text' ELSE 'uuid' END
              FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
             WHERE attrelid = s.relation AND attname = s.key_column)
      FROM shardring.scan_nodes(plan)
      LEFT JOIN shardring.sharded() s ON s.relation = shardring.root_of(scanned);
END $$;
CALL shardring.permit('shardring.scans_of(jsonb)', 'PUBLIC');

-- Refuses a plan in which owns() of the key does not filter each scan of a sharded table, or in
-- which owns() of anything else could drop such a table's rows. `owns` is how the plan spells that
-- name. If the query `is_whole`, a scan that it leaves open is a sharded table's policy at work.
CREATE OR REPLACE FUNCTION shardring.check_plan(plan jsonb, owns text, is_whole bool) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
AS $body$
DECLARE
    call   CONSTANT text := format($$(?<![\w$."])%s\((?:\(?(%2$s)\.(%2$s)(?:\)::(\w+))?\))?$$,
                                   replace(owns, '.', '\.'), shardring.name_pattern());
    remote CONSTANT jsonb := jsonb_path_query_first(
                                 plan, 'strict $.** ? (@."Node Type" == "Foreign Scan")');
    flaw   record;
BEGIN
    IF remote IS NOT NULL THEN
        PERFORM shardring.refuse_fanout(
            format('It reads %s, whose rows every shard would read.',
                   coalesce('foreign table ' || (remote ->> 'Relation Name'), 'foreign tables')),
            'Read it on one named shard, or load its rows into a registered table.');
    END IF;

    WITH scan AS MATERIALIZED (SELECT * FROM shardring.scans_of(plan)),
    sharded AS (SELECT * FROM scan WHERE key IS NOT NULL),
    unfiltered AS (
        SELECT relation::regclass, key FROM sharded
         WHERE NOT EXISTS (SELECT FROM shardring.terms_of(filter) AS term
                            WHERE term IN (format('%s(%I.%I)', owns, alias, key),
                                           format('%s((%I.%I)::%s)', owns, alias, key, key_type)))
           AND NOT (is_whole AND (SELECT bool_or(has_policies) FROM sharded))
    ),
    -- Above the scans, a column may go by the alias of a CTE or of a partitioned table.
    misused AS (
        SELECT FROM jsonb_path_query(plan, 'strict $.** ? (@ like_regex "owns[(]")') AS expression,
                    regexp_matches(shardring.code_of(expression #>> '{}'), call, 'g') AS m
         WHERE EXISTS (SELECT FROM sharded) AND NOT EXISTS (
               SELECT FROM sharded
                WHERE quote_ident(key) = m[2] AND key_type = coalesce(m[3], key_type)
                  AND (quote_ident(alias) = m[1]
                       OR m[1] NOT IN (SELECT quote_ident(alias) FROM scan)))
    )
    SELECT * INTO flaw FROM unfiltered UNION ALL SELECT NULL, NULL FROM misused ORDER BY 1 LIMIT 1;

    IF flaw.relation IS NOT NULL THEN
        PERFORM shardring.refuse_fanout(
            format('It reads %s in a way that cannot be filtered.', flaw.relation),
            format('Add "AND shardring.owns(%I)" to the whole WHERE clause that reads the table. '
                   'If a view reads it, you may instead grant SELECT on the table, and make the '
                   'view security_invoker.', flaw.key));
    ELSIF FOUND THEN
        PERFORM shardring.refuse_fanout(
            'It gives shardring.owns something other than the key column of a sharded table.',
            'Leave that call out. A fan-out filters the rows by itself.');
    END IF;
END $body$;
CALL shardring.permit('shardring.check_plan(jsonb, text, bool)', 'PUBLIC');
