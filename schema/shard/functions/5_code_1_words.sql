-- Telling the names in SQL from its strings and comments. Nothing here knows the grammar.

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
        -- A string on the next line continues this one.
        RETURN length(substring(rest FROM $$^(?:[^'\\]|\\.|'(?:\s|--[^\r\n]*[\r\n])*')*'$$));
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
    code   text;
    opener text;
    start  int;
    size   int;
BEGIN
    -- The loop is slow for many strings. One pass is enough if they are all of the plain kind.
    SELECT string_agg(CASE WHEN m[1] ^@ '''' THEN repeat('''', length(m[1])) ELSE m[1] END, '')
      INTO code FROM regexp_matches(rest, $$'[^']*'|"[^"]*"|[^'"]+|.$$, 'g') AS m;
    IF code !~ $$--|/\*|\$(?!\d)|\m[eE]'$$ THEN
        RETURN code;
    END IF;
    code := '';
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

-- A regular expression for one name, quoted or not.
CREATE OR REPLACE FUNCTION shardring.name_pattern() RETURNS text
LANGUAGE sql IMMUTABLE
RETURN $$(?:"(?:[^"]|"")+"|(?:[A-Za-z_]|[^[:ascii:]])(?:[\w$]|[^[:ascii:]])*)$$;
CALL shardring.permit('shardring.name_pattern()', 'PUBLIC');

-- Each dotted name in the code, read as if it were `[TABLE] [ONLY] name [*] [[AS] alias]`, which
-- then lies between the characters `start` and `stop`. `renames` says that a parenthesis follows.
CREATE OR REPLACE FUNCTION shardring.mentions_in(code text)
RETURNS TABLE (start int, stop int, is_query bool, is_only bool, written text, alias text,
               renames bool)
LANGUAGE plpgsql IMMUTABLE ROWS 10 SET search_path = pg_catalog, pg_temp AS $body$
DECLARE
    pattern CONSTANT text := format($$((\s*)(table%2$s)?(only%2$s)?$$
                                    || $$(?:(%1$s(?:\s*\.\s*%1$s)*)(?:\s*\*)?|(\S)))$$,
                                    shardring.name_pattern(), $$(?:\s+|(?="))$$);
    reserved CONSTANT text[] := ARRAY(SELECT word FROM pg_get_keywords()
                                       WHERE catcode IN ('R', 'T'));
BEGIN
    RETURN QUERY
    WITH piece AS (
        SELECT n, m, sum(length(m[1])) OVER (ORDER BY n)::int AS reach
          FROM regexp_matches(code COLLATE "C", pattern, 'gi') WITH ORDINALITY AS matches(m, n)
    ),
    sized AS (
        SELECT *, CASE WHEN lower(lead(m[5]) OVER pieces) = 'as' THEN 2
                       WHEN lower(lead(m[5]) OVER pieces) <> ALL (reserved) THEN 1
                       ELSE 0 END AS to_alias
          FROM piece WINDOW pieces AS (ORDER BY n)
    ),
    mention AS (
        SELECT reach - length(m[1]) + length(m[2]) + 1, lead(reach, to_alias) OVER pieces,
               m[3] IS NOT NULL, m[4] IS NOT NULL, m[5] AS chain,
               lead(m[5], nullif(to_alias, 0)) OVER pieces,
               lead(m[6], to_alias + 1) OVER pieces IS NOT DISTINCT FROM '('
          FROM sized WINDOW pieces AS (ORDER BY n)
    )
    SELECT * FROM mention WHERE chain IS NOT NULL;
END $body$;
CALL shardring.permit('shardring.mentions_in(text)', 'PUBLIC');
