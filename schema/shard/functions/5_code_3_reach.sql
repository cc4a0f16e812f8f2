-- What code may use, through views, functions, policies, triggers, defaults and rules.
--
-- Each word counts as naming every object of that name. Objects from oid 16384 on are the user's.

-- The code of a statement. In DO and CREATE, the strings may be code too.
CREATE OR REPLACE FUNCTION shardring.statement_code(statement text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN (SELECT CASE WHEN code ~* $$(^|;)\s*(do|create)\M$$ THEN statement ELSE code END
          FROM shardring.code_of(statement) AS code);
CALL shardring.permit('shardring.statement_code(text)', 'PUBLIC');

-- The oids that a parse tree has in fields of such a name.
CREATE OR REPLACE FUNCTION shardring.oids_in(tree text, field text) RETURNS SETOF oid
LANGUAGE sql IMMUTABLE ROWS 3
BEGIN ATOMIC
    SELECT DISTINCT m[1]::oid FROM regexp_matches(tree, ':(?:' || field || ') ([0-9]+)', 'g') AS m;
END;
CALL shardring.permit('shardring.oids_in(text, text)', 'PUBLIC');

-- The user's relations that the code may name, and the functions that it may call, if they can run
-- a query or are owns(). Each row has one of the two.
CREATE OR REPLACE FUNCTION shardring.named_in(code text) RETURNS TABLE (relation oid, routine oid)
LANGUAGE plpgsql STABLE ROWS 3 SET enable_seqscan = off SET jit = off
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
     WHERE relname = ANY (words) AND oid::int8 >= 16384 AND relkind IN ('r', 'p', 'v', 'm', 'f')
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
    -- The schemas that asks_server() looks for. They stay, also from the function's search path.
    telling CONSTANT text := $$\m(?:information_schema|shardring)\M$$;
    f       record;
    code    text;
BEGIN
    SELECT p.*, l.lanname INTO f
      FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang WHERE p.oid = routine;

    IF f.prokind = 'a' THEN
        RETURN (SELECT coalesce(string_agg(refobjid::regprocedure::text, ' '), '') FROM pg_depend
                 WHERE classid = 'pg_proc'::regclass AND objid = routine AND refclassid = classid);
    ELSIF f.pronamespace = 'shardring'::regnamespace THEN
        RETURN '';
    ELSIF routine < 16384 OR f.lanname NOT IN ('sql', 'plpgsql') THEN
        RETURN NULL; -- of those in C, named_in() gives only the ones that run a query
    END IF;

    code := shardring.code_of(concat_ws(' ', pg_get_expr(f.proargdefaults, 0),
                                        coalesce(pg_get_function_sqlbody(routine), f.prosrc)));
    IF code ~* '\mexecute\M|u&"' THEN
        RETURN NULL;
    END IF;
    -- Neither orders.cents nor orders%ROWTYPE reads a table.
    code := regexp_replace(code, format($$(?!"?%2$s)%1$s\s*(?:\.|%%\s*(?:row)?type\M)|(%1$s)$$,
                                        shardring.name_pattern(), telling), ' \1', 'gi');
    RETURN concat(code, ' ' || regexp_substr(f.proconfig::text, telling || '(?![.])') || '.');
END $body$;
CALL shardring.permit('shardring.routine_code(oid)', 'PUBLIC');

-- What the events run on one table: the user's triggers, defaults and checks, and its rules, which
-- have no routine. Events are the bits of pg_trigger: INSERT 4, DELETE 8, UPDATE 16, TRUNCATE 32.
CREATE OR REPLACE FUNCTION shardring.fired_by(root oid, events int)
RETURNS TABLE (what text, routine oid, is_trigger bool, per_row bool)
LANGUAGE sql STABLE ROWS 2
BEGIN ATOMIC
    SELECT fired.*
      FROM (SELECT format('trigger %I on %s', tgname, tgrelid::regclass), tgfoid, true,
                   tgtype & 1 = 1
              FROM pg_trigger
             WHERE NOT tgisinternal AND tgenabled IN ('O', 'A') AND tgparentid = 0
               AND tgtype & events <> 0 AND shardring.root_of(tgrelid) = root
            UNION ALL
            SELECT format('a default or a check of %s', root::regclass), f, false, false
              FROM (SELECT adbin FROM pg_attrdef WHERE adrelid = root AND events & 4 <> 0
                    UNION ALL
                    SELECT conbin FROM pg_constraint
                     WHERE conrelid = root AND events & 20 <> 0) AS e(tree),
                   shardring.oids_in(tree::text, '(?:op)?funcid') AS f) AS fired(what, routine)
     WHERE (SELECT f.oid >= 16384 AND pronamespace <> 'shardring'::regnamespace
                   AND lanname NOT IN ('c', 'internal') OR proname = 'setval'
              FROM pg_proc f JOIN pg_language l ON l.oid = prolang WHERE f.oid = routine)
    UNION ALL
    SELECT format('rule %I on %s', rulename, root::regclass), NULL, false, false FROM pg_rewrite
     WHERE ev_class = root
       AND events & CASE ev_type WHEN '2' THEN 16 WHEN '3' THEN 4 WHEN '4' THEN 8 END <> 0;
END;
CALL shardring.permit('shardring.fired_by(oid, int)', 'PUBLIC');

-- The events that foreign keys' actions then cause in other tables.
CREATE OR REPLACE FUNCTION shardring.cascades(root oid, events int)
RETURNS TABLE (child oid, event int)
LANGUAGE sql STABLE ROWS 2
BEGIN ATOMIC
    SELECT shardring.root_of(conrelid), CASE WHEN cause = 8 AND action = 'c' THEN 8 ELSE 16 END
      FROM pg_constraint, LATERAL (VALUES (8, confdeltype), (16, confupdtype)) AS a(cause, action)
     WHERE events & 24 <> 0 AND confrelid = root AND events & cause <> 0
       AND action IN ('c', 'n', 'd');
END;
CALL shardring.permit('shardring.cascades(oid, int)', 'PUBLIC');

-- The events that code may cause in the tables that it names.
CREATE OR REPLACE FUNCTION shardring.events_in(code text) RETURNS int
LANGUAGE sql IMMUTABLE
RETURN (code ~* $$\m(insert|merge|copy|default)\M$$)::int * 4
       + (code ~* $$\m(delete|merge)\M$$)::int * 8 + (code ~* $$\m(update|merge)\M$$)::int * 16
       + (code ~* $$\mtruncate\M$$)::int * 32;
CALL shardring.permit('shardring.events_in(text)', 'PUBLIC');

-- Code that calls a function.
CREATE OR REPLACE FUNCTION shardring.call_of(routine oid) RETURNS text
LANGUAGE sql STABLE RETURN (SELECT quote_ident(proname) || '()' FROM pg_proc WHERE oid = routine);
CALL shardring.permit('shardring.call_of(oid)', 'PUBLIC');

-- The code that runs when a relation is read: a view's query, or the policies in force. To that
-- comes what the events run.
CREATE OR REPLACE FUNCTION shardring.relation_code(relation oid, events int DEFAULT 0) RETURNS text
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    code text := concat_ws(' ', pg_get_viewdef(relation), (
        SELECT string_agg(pg_get_expr(polqual, polrelid), ' ') FROM pg_policy
         WHERE polrelid = relation AND polcmd IN ('r', '*')
           AND (SELECT relrowsecurity FROM pg_class WHERE oid = relation)));
BEGIN
    IF events <> 0 THEN
        code := concat_ws(' ', code,
                          (SELECT string_agg(shardring.call_of(routine), ' ')
                             FROM shardring.fired_by(shardring.root_of(relation), events)),
                          (SELECT string_agg(pg_get_ruledef(oid), ' ') FROM pg_rewrite
                            WHERE ev_class = relation AND ev_type <> '1'));
    END IF;
    RETURN CASE code WHEN '' THEN code ELSE shardring.code_of(code) END;
END $$;
CALL shardring.permit('shardring.relation_code(oid, int)', 'PUBLIC');

-- The walk: the code itself, and each relation and function that it may use, however indirectly.
-- `body` is NULL where that is unknown. `within` is the first thing on the way that is no plain
-- view. It goes no further from the tables in `ends`.
--
-- `with_effects` also follows what writes set off, and takes the whole source of an unknown
-- function for its body. A table that only a cascade writes has a row, but no `relation`.
CREATE OR REPLACE FUNCTION shardring.reached(code text, ends oid[] DEFAULT '{}',
                                             with_effects bool DEFAULT false)
RETURNS TABLE (relation oid, routine oid, body text, within text)
LANGUAGE plpgsql STABLE ROWS 5 SET search_path = pg_catalog, pg_temp SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH RECURSIVE walk(relation, routine, events, is_named, body, within) AS (
        SELECT NULL::oid, NULL::oid, 0, true, code COLLATE "C", NULL::text COLLATE "C"
        UNION
        SELECT n.*,
               coalesce(shardring.relation_code(n.relation, n.events),
                        shardring.routine_code(n.routine),
                        (SELECT concat(prosrc, pg_get_function_sqlbody(oid)) FROM pg_proc
                          WHERE with_effects AND oid = n.routine)),
               coalesce(w.within, 'function ' || w.routine::regprocedure,
                        (SELECT CASE relkind WHEN 'm' THEN 'materialized view '
                                ELSE 'a policy of ' END || oid::regclass
                           FROM pg_class WHERE oid = w.relation AND relkind <> 'v'))
          FROM walk w, LATERAL (
               SELECT *, CASE WHEN relation IS NULL OR NOT with_effects THEN 0
                              ELSE w.events | shardring.events_in(w.body) END, true
                 FROM shardring.named_in(w.body)
                WHERE w.body <> '' AND (SELECT relnamespace = 'shardring'::regnamespace
                                          FROM pg_class WHERE oid = relation) IS NOT TRUE
               UNION ALL
               SELECT child, NULL, event, false
                 FROM shardring.cascades(shardring.root_of(w.relation), w.events)
               ) AS n(relation, routine, events, is_named)
         WHERE shardring.root_of(w.relation) = ANY (ends) IS NOT TRUE
    )
    SELECT CASE WHEN is_named THEN relation END, routine, body, within FROM walk;
END $$;
CALL shardring.permit('shardring.reached(text, oid[], bool)', 'PUBLIC');

-- Whether the statement may call setval, which no rollback undoes.
CREATE OR REPLACE FUNCTION shardring.calls_setval(statement text) RETURNS bool
LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM shardring.reached(shardring.statement_code(statement), '{}', true)
                WHERE body ~* $$\msetval\M$$);
CALL shardring.permit('shardring.calls_setval(text)', 'PUBLIC');

-- Whether the code names a function or a catalog that tells of its own server, or acts on it.
CREATE OR REPLACE FUNCTION shardring.asks_server(code text) RETURNS bool
LANGUAGE sql IMMUTABLE
RETURN code ~* ($$\m(pg_(?!catalog|sleep|(try_)?advisory|typeof|column_size|size_|input_|trigger_)$$
                || $$|information_schema|shardring"?\s*\.(?!\s*"?token\M)$$
                || $$|(txid_\w+|has_\w+_privilege|lo_\w+$$
                || $$|inet_(client|server)_\w+$$
                || $$|current_database|version|currval|lastval|set(val|seed|_config)|to_reg\w+$$
                || $$|(obj|col|shobj)_description|(brin|gin)_\w+|owns)"?\s*\()$$);
CALL shardring.permit('shardring.asks_server(text)', 'PUBLIC');

-- What the code may use, itself or through views and functions, that is not the same on every
-- shard; NULL if nothing. NULL for the code means that it is unknown. A trigger may ask about its
-- server, as it does whenever the application writes.
CREATE OR REPLACE FUNCTION shardring.reach(code text, roles jsonb, is_trigger bool) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN (SELECT min(CASE WHEN shardring.role_of(relation, roles) NOT IN ('reference', 'view')
                            THEN 'table ' || relation::regclass
                            WHEN body IS NULL THEN 'any table'
                            WHEN shardring.asks_server(body) AND NOT is_trigger
                            THEN 'the state of its own server' END)
              FROM shardring.reached(code));
END $$;
CALL shardring.permit('shardring.reach(text, jsonb, bool)', 'PUBLIC');

-- The same for a call of one function.
CREATE OR REPLACE FUNCTION shardring.routine_reach(routine oid, roles jsonb) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT CASE WHEN pronamespace = 'shardring'::regnamespace
                        THEN CASE WHEN proname <> 'token' THEN 'the state of its own server' END
                        WHEN routine IN (SELECT n.routine
                                           FROM shardring.named_in(shardring.call_of(oid)) n)
                        THEN shardring.reach(shardring.routine_code(routine), roles, false)
                        WHEN provolatile <> 'i'
                         AND (shardring.asks_server(proname || '(') OR proretset AND oid >= 16384)
                        THEN 'the state of its own server' END
              FROM pg_proc WHERE oid = routine);
END $$;
CALL shardring.permit('shardring.routine_reach(oid, jsonb)', 'PUBLIC');

-- What an INSERT (4), a DELETE (8) or an UPDATE (16) of the table sets off that may use other rows
-- than its own, as "trigger t, which may use table x"; NULL if nothing. A row's trigger may
-- insert into a local table, or into a sharded one, whose guard checks the row.
CREATE OR REPLACE FUNCTION shardring.sets_off(relation oid, event int, roles jsonb) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $body$
DECLARE
    inserts CONSTANT text := format($$\minsert\s+into\s+(%1$s)$$, shardring.name_pattern());
BEGIN
    RETURN (
        WITH RECURSIVE written(root, happens) AS (
            SELECT shardring.root_of(relation), event
            UNION
            SELECT next.* FROM written w, LATERAL (
                SELECT * FROM shardring.cascades(w.root, happens)
                UNION ALL
                SELECT n.relation, 4
                  FROM shardring.fired_by(w.root, happens) g,
                       regexp_matches(shardring.routine_code(g.routine), inserts, 'gi') AS m,
                       shardring.named_in(m[1]) n
                 WHERE is_trigger AND n.relation IS NOT NULL) AS next
        ),
        found(what, uses) AS (
            SELECT what, shardring.reach(CASE WHEN per_row
                                              THEN regexp_replace(code, inserts, ' ', 'gi')
                                              ELSE code END, roles, true)
              FROM written, shardring.fired_by(root, happens), shardring.routine_code(routine) code
            UNION ALL
            SELECT format('trigger %I on %s', tgname, tgrelid::regclass),
                   'the rows that other shards write'
              FROM written JOIN pg_trigger ON shardring.root_of(tgrelid) = root
             WHERE coalesce(tgoldtable, tgnewtable) IS NOT NULL AND tgenabled IN ('O', 'A')
               AND tgtype & happens <> 0
            UNION ALL
            SELECT 'a trigger', 'table ' || root::regclass FROM written
             WHERE root <> shardring.root_of(relation)
               AND shardring.role_of(root, roles) NOT IN ('sharded', 'local') AND happens = 4
        )
        SELECT min(what || ', which may use ' || uses) FROM found);
END $body$;
CALL shardring.permit('shardring.sets_off(oid, int, jsonb)', 'PUBLIC');
