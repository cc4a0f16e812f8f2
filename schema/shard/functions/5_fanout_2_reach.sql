-- What a query may read by way of functions, where no filter can be added and no plan shows it.
--
-- Each word counts as naming every object of that name. Objects from oid 16384 on are the user's.

-- The sharded tables. A guard follows its table and its key column through a rename. The
-- subqueries make each step a look-up by index, whatever the statistics of the catalogs say.
CREATE OR REPLACE FUNCTION shardring.sharded() RETURNS TABLE (relation oid, key_column name)
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT coalesce(guard.attrelid, (
               SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
                WHERE n.nspname = (parse_ident(t.name))[1]::name
                  AND c.relname = (parse_ident(t.name))[2]::name)),
           coalesce(guard.attname, t.key_column::name)
      FROM shardring.tables t
      LEFT JOIN LATERAL (
           SELECT a.attrelid, a.attname
             FROM pg_depend d
             JOIN pg_attribute a ON a.attrelid = d.refobjid AND a.attnum = d.refobjsubid
            WHERE d.classid = 'pg_trigger'::regclass AND d.objid = (
                  SELECT objid FROM pg_depend
                   WHERE refclassid = 'pg_proc'::regclass AND classid = 'pg_trigger'::regclass
                     AND refobjid = (SELECT to_regproc('shardring.note_' || t.id)::oid)
                     AND (SELECT tgname = 'shardring_insert' AND tgparentid = 0
                            FROM pg_trigger WHERE oid = objid)
                   LIMIT 1)
            LIMIT 1) AS guard ON true
     WHERE t.role = 'sharded';
END $$;
CALL shardring.permit('shardring.sharded()', 'PUBLIC');

-- The partitioned table at the top of a relation, or else the relation itself.
CREATE OR REPLACE FUNCTION shardring.root_of(relation oid) RETURNS oid
LANGUAGE sql STABLE RETURN coalesce(pg_partition_root(relation)::oid, relation);
CALL shardring.permit('shardring.root_of(oid)', 'PUBLIC');

-- The user's relations that the code may name, and the functions that it may call, if they can run
-- a query or are owns(). Each row has one of the two.
CREATE OR REPLACE FUNCTION shardring.named_in(code text) RETURNS TABLE (relation oid, routine oid)
LANGUAGE plpgsql STABLE ROWS 3
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    words name[];
    calls name[];
BEGIN
    -- Both f(x) and (x).f call a function, and so does t.f for a whole row.
    SELECT array_agg(word), array_agg(word) FILTER (WHERE is_call OR (SELECT code ~ '[)]\s*[.]'))
      INTO words, calls FROM shardring.names_in(code);

    RETURN QUERY
    SELECT oid, NULL::oid FROM pg_class
     WHERE relname = ANY (words) AND oid::int8 >= 16384 AND relkind IN ('r', 'p', 'v', 'm')
    UNION ALL
    SELECT NULL, oid FROM pg_proc
     WHERE oid = ANY (ARRAY(
               SELECT oid FROM pg_proc
                WHERE proname = ANY (words)
                  AND (proname = ANY (calls)
                       OR (SELECT typtype IN ('c', 'p') FROM pg_type WHERE oid = proargtypes[0]))
               UNION ALL
               SELECT oprcode FROM pg_operator WHERE oid >= 16384 AND strpos(code, oprname) > 0
               UNION ALL
               SELECT castfunc FROM pg_cast
                WHERE oid >= 16384
                  AND (SELECT typname FROM pg_type WHERE oid = casttarget) = ANY (words)))
       AND CASE WHEN oid < 16384 OR prokind <> 'a' AND (SELECT lanname IN ('c', 'internal')
                                                          FROM pg_language WHERE oid = prolang)
                THEN proname ~ '^(dblink|crosstab|connectby|ts_stat|ts_rewrite)|_to_xml'
                ELSE pronamespace <> 'shardring'::regnamespace OR proname = 'owns' END;
END $$;
CALL shardring.permit('shardring.named_in(text)', 'PUBLIC');

-- The code that a function runs; NULL if its words do not show which tables it reads.
CREATE OR REPLACE FUNCTION shardring.routine_code(routine oid) RETURNS text
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $body$
DECLARE
    f    record;
    code text;
BEGIN
    SELECT p.*, l.lanname INTO f
      FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang WHERE p.oid = routine;

    IF f.prokind = 'a' THEN
        RETURN (SELECT coalesce(string_agg(refobjid::regprocedure::text, ' '), '') FROM pg_depend
                 WHERE classid = 'pg_proc'::regclass AND objid = routine AND refclassid = classid);
    ELSIF routine < 16384 OR f.lanname IN ('c', 'internal') THEN
        RETURN NULL; -- named_in() gives only those that run a query
    ELSIF f.lanname NOT IN ('sql', 'plpgsql') THEN
        RETURN CASE f.provolatile WHEN 'i' THEN translate(f.prosrc, '"', ' ') END;
    END IF;

    code := shardring.code_of(concat_ws(' ', pg_get_expr(f.proargdefaults, 0),
                                        coalesce(pg_get_function_sqlbody(routine), f.prosrc)));
    IF code ~* '\mexecute\M|u&"' THEN
        RETURN NULL;
    END IF;
    -- Neither orders.cents nor orders%ROWTYPE reads a table.
    RETURN regexp_replace(code, format($$%1$s\s*(?:\.|%%\s*(?:row)?type\M)|(%1$s)$$,
                                       shardring.name_pattern()), ' \1', 'gi');
END $body$;
CALL shardring.permit('shardring.routine_code(oid)', 'PUBLIC');

-- The code that runs when a relation is read: a view's query, or the policies in force.
CREATE OR REPLACE FUNCTION shardring.relation_code(relation oid) RETURNS text
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN shardring.code_of(concat_ws(' ', pg_get_viewdef(relation), (
        SELECT string_agg(pg_get_expr(polqual, polrelid), ' ') FROM pg_policy
         WHERE polrelid = relation AND polcmd IN ('r', '*')
           AND (SELECT relrowsecurity FROM pg_class WHERE oid = relation))));
END $$;
CALL shardring.permit('shardring.relation_code(oid)', 'PUBLIC');

CREATE OR REPLACE FUNCTION shardring.refuse_fanout(detail text, hint text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'cannot make sure that this query sees each row once'
    USING ERRCODE = 'SR010', DETAIL = detail, HINT = hint;
END $$;
CALL shardring.permit('shardring.refuse_fanout(text, text)', 'PUBLIC');

-- Refuses code that may reach a sharded table through a function, however that is declared, or
-- through a materialized view or another table's policy. A sharded table's own policies can only
-- hide its rows, and are not followed.
CREATE OR REPLACE FUNCTION shardring.check_reach(code text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    sharded CONSTANT oid[] := ARRAY(SELECT relation FROM shardring.sharded());
    owns    CONSTANT oid[] := '{shardring.owns(int8), shardring.owns(text), shardring.owns(uuid)}'
                              ::regprocedure[];
    culprit record;
BEGIN
    WITH RECURSIVE reached(relation, routine, body, is_end, within) AS (
        SELECT NULL::oid, NULL::oid, code COLLATE "C", false, NULL::text COLLATE "C"
        UNION
        SELECT n.relation, n.routine,
               coalesce(shardring.relation_code(n.relation), shardring.routine_code(n.routine)),
               (shardring.root_of(n.relation) = ANY (sharded) OR n.routine = ANY (owns)) IS TRUE,
               coalesce(r.within, 'function ' || r.routine::regprocedure,
                        (SELECT CASE relkind WHEN 'm' THEN 'materialized view '
                                ELSE 'a policy of ' END || oid::regclass
                           FROM pg_class WHERE oid = r.relation AND relkind <> 'v'))
          FROM reached r, shardring.named_in(r.body) n
         WHERE NOT r.is_end
    )
    SELECT * INTO culprit FROM reached WHERE body IS NULL OR is_end AND within IS NOT NULL
     ORDER BY relation, routine, within LIMIT 1;

    IF culprit.relation IS NOT NULL THEN
        PERFORM shardring.refuse_fanout(
            format('It may use %s, which may read %s.', culprit.within, culprit.relation::regclass),
            'Read the table in the query itself, or in a plain view.');
    ELSIF culprit.is_end THEN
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
