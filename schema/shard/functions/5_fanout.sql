-- Reading from all shards, each row once.
--
-- The caller's query must be read on the caller's own search path. So what reads it, or runs for
-- each row, pins none: plpgsql qualifies each name, and RETURN and BEGIN ATOMIC bodies are bound
-- when they are created.

-- The tokens that count here: in a fan-out the caller's, otherwise those that this shard serves.
-- Were it IMMUTABLE, a prepared plan would keep one caller's answer for the next.
CREATE OR REPLACE FUNCTION shardring.scope() RETURNS int8multirange
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    tokens pg_catalog.text := pg_catalog.current_setting('shardring.tokens', true);
BEGIN
    IF tokens OPERATOR(pg_catalog.<>) '' THEN
        RETURN tokens::pg_catalog.int8multirange;
    ELSIF pg_catalog.isempty(shardring.arriving()) THEN
        RETURN shardring.served(0);
    END IF;
    RETURN shardring.served(coalesce(shardring.entered_epoch(), (SELECT epoch FROM shardring.map)));
END $$;
CALL shardring.permit('shardring.scope()', 'PUBLIC');

-- All that this shard serves to a caller whose ring has that epoch.
CREATE OR REPLACE FUNCTION shardring.served(epoch int8) RETURNS int8multirange
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    RETURN shardring.settled() OPERATOR(pg_catalog.+) shardring.leaving() OPERATOR(pg_catalog.+)
           CASE WHEN epoch OPERATOR(pg_catalog.>=) shardring.arrival_epoch()
                THEN shardring.arriving() ELSE '{}' END;
END $$;
CALL shardring.permit('shardring.served(int8)', 'PUBLIC');

CREATE OR REPLACE FUNCTION shardring.owns(key int8) RETURNS bool
LANGUAGE sql STABLE PARALLEL SAFE RETURN shardring.token(key) <@ shardring.scope();
CALL shardring.permit('shardring.owns(int8)', 'PUBLIC');

CREATE OR REPLACE FUNCTION shardring.owns(key text) RETURNS bool
LANGUAGE sql STABLE PARALLEL SAFE RETURN shardring.token(key) <@ shardring.scope();
CALL shardring.permit('shardring.owns(text)', 'PUBLIC');

CREATE OR REPLACE FUNCTION shardring.owns(key uuid) RETURNS bool
LANGUAGE sql STABLE PARALLEL SAFE RETURN shardring.token(key) <@ shardring.scope();
CALL shardring.permit('shardring.owns(uuid)', 'PUBLIC');

-- The length of the rest of a comment, string or quoted name; NULL if it never ends.
CREATE OR REPLACE FUNCTION shardring.span(opener text, rest text) RETURNS int
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $body$
DECLARE
    taken int := 0;
    depth int := 1;
BEGIN
    IF opener = '--' THEN
        RETURN length(substring(rest FROM $$^[^\r\n]*$$));
    ELSIF opener IN ('e''', 'E''') THEN
        RETURN length(substring(rest FROM $$^(?:[^'\\]|\\.|'')*'$$));
    ELSIF opener <> '/*' THEN
        RETURN nullif(strpos(rest, opener), 0) + length(opener) - 1;
    END IF;
    WHILE depth > 0 AND taken IS NOT NULL LOOP
        taken := nullif(regexp_instr(rest, '/[*]|[*]/', taken + 1), 0) + 1;
        depth := depth + CASE substr(rest, taken, 1) WHEN '*' THEN 1 ELSE -1 END;
    END LOOP;
    RETURN taken;
END $body$;
CALL shardring.permit('shardring.span(text, text)', 'PUBLIC');

-- SQL with spaces in place of its comments and apostrophes in place of its strings.
CREATE OR REPLACE FUNCTION shardring.code_of(rest text) RETURNS text
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $body$
DECLARE
    openers CONSTANT text := $re$--|/\*|["']|(?<![\w$]|[^[:ascii:]])$re$
                          || $re$(?:[eE]'|\$(?!\d)(?:\w|[^[:ascii:]])*\$)$re$;
    code   text := '';
    opener text;
    start  int;
    size   int;
BEGIN
    LOOP
        start := regexp_instr(rest, openers);
        EXIT WHEN start = 0 OR start IS NULL;
        opener := regexp_substr(rest, openers, start);
        size := length(opener) + shardring.span(opener, substr(rest, start + length(opener)));
        EXIT WHEN size IS NULL;
        code := code || left(rest, start - 1)
                     || CASE WHEN opener = '"' THEN substr(rest, start, size)
                             WHEN opener IN ('--', '/*') THEN repeat(' ', size)
                             ELSE repeat('''', size) END;
        rest := substr(rest, start + size);
    END LOOP;
    RETURN code || rest;
END $body$;
CALL shardring.permit('shardring.code_of(text)', 'PUBLIC');

-- The names in such code, and whether each stands before a parenthesis.
CREATE OR REPLACE FUNCTION shardring.names_in(code text) RETURNS TABLE (word name, is_call bool)
LANGUAGE sql IMMUTABLE
BEGIN ATOMIC
    SELECT coalesce(replace(m[1], '""', '"'), lower(m[2] COLLATE "C"))::name, m[3] = '('
      FROM regexp_matches(code, $$(?:"((?:[^"]|"")+)"|((?:[\w$]|[^[:ascii:]])+))\s*(\(?)$$, 'g') m;
END;
CALL shardring.permit('shardring.names_in(text)', 'PUBLIC');

CREATE OR REPLACE FUNCTION shardring.calls_owns(code text) RETURNS bool
LANGUAGE sql IMMUTABLE RETURN code ~* $$\mshardring"?\s*\.\s*"?owns"?\s*\($$;
CALL shardring.permit('shardring.calls_owns(text)', 'PUBLIC');

-- The sharded tables. A guard follows its table and its key column through a rename.
CREATE OR REPLACE FUNCTION shardring.sharded() RETURNS TABLE (relation oid, key_column name)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(guard.attrelid, c.oid), coalesce(guard.attname, t.key_column::name)
      FROM shardring.tables t
      LEFT JOIN pg_namespace n ON n.nspname = (parse_ident(t.name))[1]::name
      LEFT JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = (parse_ident(t.name))[2]::name
      LEFT JOIN LATERAL (
           SELECT a.attrelid, a.attname
             FROM pg_trigger g
             JOIN pg_depend d ON d.classid = 'pg_trigger'::regclass AND d.objid = g.oid
             JOIN pg_attribute a ON a.attrelid = d.refobjid AND a.attnum = d.refobjsubid
            WHERE g.tgfoid = to_regproc('shardring.note_' || t.id)
              AND g.tgname = 'shardring_insert' AND g.tgparentid = 0) AS guard ON true
     WHERE t.role = 'sharded'
$$;
CALL shardring.permit('shardring.sharded()', 'PUBLIC');

-- The query, under a CTE for each sharded table that it names: one that keeps to the tokens, or
-- with NULL one that has the table's columns and reads nothing.
CREATE OR REPLACE FUNCTION shardring.shadow(query text, code text, tokens int8multirange) RETURNS text
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT coalesce('WITH ' || string_agg(format('%I AS NOT MATERIALIZED (SELECT %s)', c.relname,
                                                 body), ', ')
                            || E' SELECT * FROM (\n' || query || E'\n) AS query', query)
      FROM shardring.sharded() s JOIN pg_class c ON c.oid = s.relation,
           LATERAL (
           SELECT CASE WHEN tokens IS NULL
                  THEN string_agg(format('NULL::%s AS %I', format_type(atttypid, atttypmod),
                                         attname), ', ' ORDER BY attnum)
                  ELSE format('%s FROM %s.%I WHERE shardring.token(%I) '
                              'OPERATOR(pg_catalog.<@) %L::pg_catalog.int8multirange',
                              string_agg(quote_ident(attname), ', ' ORDER BY attnum),
                              c.relnamespace::regnamespace, c.relname, s.key_column, tokens) END
             FROM pg_attribute
            WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
              AND has_column_privilege(c.oid, attnum, 'SELECT')) AS cte(body)
     WHERE pg_table_is_visible(c.oid) AND c.relname IN (SELECT word FROM shardring.names_in(code));
END;
CALL shardring.permit('shardring.shadow(text, text, int8multirange)', 'PUBLIC');

-- The list of types for a PREPARE, in which 0 stands for one to infer; NULL if there are none.
CREATE OR REPLACE FUNCTION shardring.type_list(types oid[]) RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT '(' || string_agg(coalesce(format_type(nullif(t, 0), -1), 'pg_catalog.unknown'),
                                 ', ' ORDER BY n) || ')'
          FROM unnest(types) WITH ORDINALITY AS p(t, n));
CALL shardring.permit('shardring.type_list(oid[])', 'PUBLIC');

-- The relations that a query reads, views' tables included: preparing it locks them all.
CREATE OR REPLACE FUNCTION shardring.probe(query text, types oid[]) RETURNS oid[]
LANGUAGE plpgsql AS $$
DECLARE
    locked pg_catalog.oid[];
BEGIN
    -- A rollback does not undo PREPARE, so a probe that was cancelled may have left its own.
    IF EXISTS (SELECT FROM pg_catalog.pg_prepared_statements
                WHERE name OPERATOR(pg_catalog.=) 'shardring_probe') THEN
        DEALLOCATE shardring_probe;
    END IF;
    EXECUTE pg_catalog.format('PREPARE shardring_probe %s AS %s', shardring.type_list(types), query);
    DEALLOCATE shardring_probe;
    locked := ARRAY(SELECT relation FROM pg_catalog.pg_locks
                     WHERE pid OPERATOR(pg_catalog.=) pg_catalog.pg_backend_pid()
                       AND locktype OPERATOR(pg_catalog.=) 'relation');
    RAISE SQLSTATE 'SR000'; -- releases the locks, so the next probe sees only its own
EXCEPTION WHEN SQLSTATE 'SR000' THEN
    RETURN locked;
END $$;
CALL shardring.permit('shardring.probe(text, oid[])', 'PUBLIC');

-- How a query could read rows that its CTEs do not filter, given its code and what the probe
-- locked; NULL if it cannot. A view or function that calls owns() is trusted to filter.
CREATE OR REPLACE FUNCTION shardring.leaks(code text, locked oid[]) RETURNS text
LANGUAGE sql STABLE SET jit = off
BEGIN ATOMIC
    WITH RECURSIVE
    uses(view, class, object) AS (
        SELECT r.ev_class, d.refclassid, d.refobjid
          FROM pg_rewrite r
          JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
         WHERE r.ev_class = ANY (locked) AND r.ev_type = '1'
    ),
    vouched(class, object) AS (
        SELECT 'pg_class'::regclass::oid, u.view
          FROM uses u JOIN pg_proc f ON u.class = 'pg_proc'::regclass AND f.oid = u.object
         WHERE f.proname = 'owns' AND f.pronamespace = 'shardring'::regnamespace
        UNION
        SELECT u.class, u.object
          FROM vouched v JOIN uses u ON v.class = 'pg_class'::regclass AND u.view = v.object
    ),
    -- The probe cannot see into functions, so each that may be called is suspect.
    called(oid) AS (
        SELECT f.oid FROM shardring.names_in(code) JOIN pg_proc f ON f.proname = word
         WHERE is_call OR (SELECT typtype = 'c' FROM pg_type WHERE oid = f.proargtypes[0])
        UNION
        SELECT object FROM uses WHERE class = 'pg_proc'::regclass
        UNION
        SELECT oprcode::oid FROM pg_operator
         WHERE oid >= 16384 -- not built in
           AND (strpos(code, oprname) > 0
                OR ('pg_operator'::regclass, oid) IN (SELECT class, object FROM uses))
    ),
    leak(class, object, what) AS (
        SELECT 'pg_class'::regclass::oid, l.oid,
               format('It reads %s through a view, as a partition or by a qualified name.',
                      l.oid::regclass)
          FROM unnest(locked) AS l(oid), shardring.sharded() s
         WHERE s.relation = l.oid OR s.relation IN (SELECT pg_partition_ancestors(l.oid))
        UNION
        SELECT 'pg_proc'::regclass, f.oid,
               format('It may call %s, which may read any table.', f.oid::regprocedure)
          FROM called JOIN pg_proc f USING (oid) JOIN pg_language l ON l.oid = f.prolang
         WHERE CASE WHEN l.lanname IN ('c', 'internal') OR f.oid < 16384 -- only these run queries
                    THEN f.proname ~ '^(dblink|crosstab|connectby|ts_stat|ts_rewrite)|_to_xml'
                    ELSE f.provolatile <> 'i' AND f.pronamespace <> 'shardring'::regnamespace
                     AND NOT shardring.calls_owns(shardring.code_of(
                             coalesce(pg_get_function_sqlbody(f.oid), f.prosrc))) END
    )
    SELECT string_agg(what, ' ' ORDER BY what) FROM leak
     WHERE (class, object) NOT IN (SELECT class, object FROM vouched);
END;
CALL shardring.permit('shardring.leaks(text, oid[])', 'PUBLIC');

-- The query, made to read only the rows of those tokens. Refuses one for which that is uncertain.
CREATE OR REPLACE FUNCTION shardring.confine(query text, types oid[], tokens int8multirange) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    code   pg_catalog.text := pg_catalog.rtrim(shardring.code_of(query), E'; \t\n\r\f');
    locked pg_catalog.oid[];
    reason pg_catalog.text;
BEGIN
    IF pg_catalog.regexp_like(pg_catalog.regexp_replace(code, '"[^"]*"', '', 'g'), ';') THEN
        RAISE syntax_error USING MESSAGE = 'a fan-out takes a single statement';
    END IF;
    query := pg_catalog.left(query, pg_catalog.length(code));
    PERFORM shardring.probe(query, types); -- the query's own mistakes come out as they are
    BEGIN
        locked := shardring.probe(shardring.shadow(query, code, NULL), types);
    EXCEPTION WHEN syntax_error_or_access_rule_violation OR feature_not_supported THEN
        reason := pg_catalog.format('It needs more of a table than a filtered subquery has: %s.',
                                    SQLERRM);
    END;

    IF shardring.calls_owns(code) THEN
        RETURN CASE WHEN reason IS NULL THEN shardring.shadow(query, code, tokens) ELSE query END;
    END IF;
    reason := coalesce(reason, shardring.leaks(code, locked));
    IF reason IS NOT NULL THEN
        RAISE 'cannot keep this query from seeing rows twice while they move'
        USING ERRCODE = 'SR010', DETAIL = reason,
              HINT = 'Add WHERE shardring.owns(key) for each sharded table, with its key column, '
                     'or name only the tables themselves, without their schema.';
    END IF;
    RETURN shardring.shadow(query, code, tokens);
END $$;
CALL shardring.permit('shardring.confine(text, oid[], int8multirange)', 'PUBLIC');

-- Starts this shard's part of a fan-out, for a caller whose ring has that epoch and gives it those
-- tokens. Returns the SQL to run in place of `query`, whose parameters have those types.
CREATE OR REPLACE FUNCTION shardring.fanout(tokens int8multirange, epoch int8, query text,
                                 types oid[] DEFAULT '{}') RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    has_strays boolean;
    seen       bigint;
    served     pg_catalog.int8multirange;
BEGIN
    IF pg_catalog.current_setting('transaction_isolation')
       OPERATOR(pg_catalog.<>) ALL ('{repeatable read,serializable}') THEN
        RAISE invalid_transaction_state USING MESSAGE = 'a fan-out needs one snapshot throughout',
              HINT = 'Start with BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY.';
    END IF;

    -- Locking these tables also refreshes the token sets, so none is older than the snapshot.
    SELECT EXISTS (SELECT FROM shardring.strays), (map OPERATOR(pg_catalog.->>) 'revision')::bigint
      INTO has_strays, seen FROM shardring.cluster;
    served := shardring.served(epoch);

    -- They may be newer, though. Tokens leave together with a new map, which shows that.
    IF (tokens OPERATOR(pg_catalog.<@) served
        AND seen OPERATOR(pg_catalog.=) shardring.revision()) IS NOT TRUE THEN
        RAISE 'the ring has changed'
        USING ERRCODE = 'SR001', HINT = 'Read shardring.ring again, and start over on every shard.';
    END IF;
    PERFORM pg_catalog.set_config('shardring.tokens', tokens::pg_catalog.text, true);

    -- Without strays it may still have gained rows, which the caller reads from their last owner.
    IF has_strays
       OR tokens OPERATOR(pg_catalog.<>) (served OPERATOR(pg_catalog.+) shardring.arriving()) THEN
        RETURN shardring.confine(query, types, tokens);
    END IF;
    RETURN (query); -- not RETURN QUERY
END $$;
CALL shardring.permit('shardring.fanout(int8multirange, int8, text, oid[])', 'PUBLIC');
