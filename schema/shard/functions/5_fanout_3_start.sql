-- Reading from all shards, each row once.
--
-- What reads the caller's query, or runs for each row, pins no search path and qualifies each name.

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

-- Whether a key's rows count here. In SQL it would be inlined, and check_plan() looks for its name.
CREATE OR REPLACE FUNCTION shardring.owns(key int8) RETURNS bool
LANGUAGE plpgsql STABLE PARALLEL SAFE
AS 'BEGIN RETURN shardring.token(key) OPERATOR(pg_catalog.<@) shardring.scope(); END';
CALL shardring.permit('shardring.owns(int8)', 'PUBLIC');

CREATE OR REPLACE FUNCTION shardring.owns(key text) RETURNS bool
LANGUAGE plpgsql STABLE PARALLEL SAFE
AS 'BEGIN RETURN shardring.token(key) OPERATOR(pg_catalog.<@) shardring.scope(); END';
CALL shardring.permit('shardring.owns(text)', 'PUBLIC');

CREATE OR REPLACE FUNCTION shardring.owns(key uuid) RETURNS bool
LANGUAGE plpgsql STABLE PARALLEL SAFE
AS 'BEGIN RETURN shardring.token(key) OPERATOR(pg_catalog.<@) shardring.scope(); END';
CALL shardring.permit('shardring.owns(uuid)', 'PUBLIC');

-- The code of a fan-out's statement, without its last semicolon; NULL if it can return no table's
-- rows in a read-only transaction.
CREATE OR REPLACE FUNCTION shardring.fanout_code(query text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    code CONSTANT text := rtrim(shardring.code_of(query), E'; \t\n\r\f');
BEGIN
    IF strpos(query, chr(92)) > 0 AND NOT current_setting('standard_conforming_strings')::bool THEN
        PERFORM shardring.refuse_fanout(
            'It has a backslash, and standard_conforming_strings is off.',
            'Turn that setting on, or send the string as a parameter.');
    ELSIF code ~* '\mu&"' THEN
        PERFORM shardring.refuse_fanout('It has a name with Unicode escapes.',
                                        'Write the name without U&.');
    ELSIF strpos(regexp_replace(code, '"[^"]*"', '', 'g'), ';') > 0 THEN
        RAISE syntax_error USING MESSAGE = 'a fan-out takes a single statement';
    END IF;
    RETURN CASE WHEN code !~* '^\s*(show|explain|insert|update|delete|merge)\M' THEN code END;
END $$;
CALL shardring.permit('shardring.fanout_code(text)', 'PUBLIC');

-- Whether the code is sure to pass confine(): a query of plain tables with built-in functions, and
-- with no system column and no list of new names for a table's columns.
CREATE OR REPLACE FUNCTION shardring.is_plain(code text) RETURNS bool
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan AS $body$
BEGIN
    RETURN code ~* '^[\s(]*(select|with|table|values)\M' AND NOT shardring.has_rare_form(code)
       AND code !~* '\m(ctid|tableoid|[xc]m(in|ax))\M'
       AND code !~* format($$(\mfrom|\mjoin|[,(])\s*(only\s+)?(%1$s\s*\.\s*)*%1$s\s+(as\s+)?$$
                           || $$(?!(on|using|where|in|from|over)\M)%1$s\s*\((%1$s|[\s,])+\)$$,
                           shardring.name_pattern())
       AND NOT EXISTS (
           SELECT FROM shardring.named_in(code)
            WHERE (SELECT relkind IN ('r', 'p') AND NOT relrowsecurity
                          AND has_table_privilege(oid, 'SELECT')
                          AND NOT (relhassubclass AND EXISTS (SELECT FROM pg_foreign_table))
                     FROM pg_class WHERE oid = relation) IS NOT TRUE);
END $body$;
CALL shardring.permit('shardring.is_plain(text)', 'PUBLIC');

-- The query, made to read only the rows of those tokens if the shard `has_others`. Whether it has
-- or not, the same queries are refused, so that none begins to fail on the day of a move.
CREATE OR REPLACE FUNCTION shardring.confine(query text, types oid[], tokens int8multirange,
                                             has_others bool) RETURNS text
LANGUAGE plpgsql SET jit = off SET quote_all_identifiers = off AS $$
DECLARE
    code      pg_catalog.text := shardring.fanout_code(query);
    type_list pg_catalog.text;
    owns      pg_catalog.text;
    trial     record;
BEGIN
    IF code IS NULL OR (NOT has_others AND shardring.is_plain(code)) THEN
        RETURN (query); -- not RETURN QUERY
    END IF;
    query := pg_catalog.left(query, pg_catalog.length(code));
    type_list := shardring.type_list(types);
    PERFORM shardring.prepare_probe(query, type_list); -- its own mistakes come out as they are
    PERFORM shardring.check_reach(code);

    trial := shardring.filtered(query, type_list, 'shardring.owns');
    BEGIN
        PERFORM shardring.prepare_probe(trial.result, type_list);
    EXCEPTION WHEN syntax_error_or_access_rule_violation OR feature_not_supported THEN
        -- It cannot take our filters, but may have its own.
        PERFORM shardring.prepare_probe(query, type_list);
        trial.is_whole := false;
        has_others := false;
    END;
    owns := 'shardring.owns(bigint)'::pg_catalog.regprocedure; -- as this search path spells it
    PERFORM shardring.check_plan(shardring.explain_probe(), pg_catalog.split_part(owns, '(', 1),
                                 trial.is_whole);

    IF NOT has_others THEN
        RETURN (query);
    END IF;
    -- The same filters again, with the tokens as a constant, which is much faster than owns().
    RETURN (shardring.filtered(query, type_list, pg_catalog.format(
        '%L::pg_catalog.int8multirange OPERATOR(pg_catalog.@>) shardring.token', tokens))).result;
END $$;
CALL shardring.permit('shardring.confine(text, oid[], int8multirange, bool)', 'PUBLIC');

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
    RETURN shardring.confine(query, types, tokens, has_strays
        OR tokens OPERATOR(pg_catalog.<>) (served OPERATOR(pg_catalog.+) shardring.arriving()));
END $$;
CALL shardring.permit('shardring.fanout(int8multirange, int8, text, oid[])', 'PUBLIC');
