-- What lets a router keep a statement prepared.
--
-- PostgreSQL infers the types of a prepared statement's parameters once, and keeps them when a
-- column is retyped. So such a statement runs behind a guard that fails once a relation that it
-- names has changed. router/README.md has the argument.

-- Changes whenever one of the relations is altered or replaced. With xmax it does so even under a
-- snapshot that is older than the change.
CREATE OR REPLACE FUNCTION shardring.fingerprint(relations regclass[]) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT encode(sha256(convert_to(coalesce(string_agg(
                       concat_ws(' ', c.oid, c.xmin, c.xmax, a.xmin, a.xmax), ' '
                       ORDER BY c.oid, a.attnum), ''), 'UTF8')), 'hex')
              FROM pg_class c LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0
             WHERE c.oid = ANY (relations::oid[]));
END $$;
CALL shardring.permit('shardring.fingerprint(regclass[])', 'PUBLIC');

-- enter(), for a statement that was prepared when its relations had that fingerprint. They have it
-- still if the guard's stamp is the one that it had last.
CREATE OR REPLACE FUNCTION shardring.enter_prepared(token int8, epoch int8,
                                                    last_stamp timestamptz, stamp timestamptz,
                                                    relations regclass[], fingerprint text)
RETURNS int8 LANGUAGE plpgsql AS $$
BEGIN
    IF stamp OPERATOR(pg_catalog.<>) last_stamp THEN
        IF shardring.fingerprint(relations) OPERATOR(pg_catalog.<>) fingerprint THEN
            RAISE feature_not_supported
            USING MESSAGE = 'a table has changed since this statement was prepared';
        END IF;
    END IF;
    RETURN shardring.enter(token, epoch);
END $$;
CALL shardring.permit(
    'shardring.enter_prepared(int8, int8, timestamptz, timestamptz, regclass[], text)', 'PUBLIC');

-- The SQL of a guard, which returns the map's revision and a stamp, or no row if neither is new and
-- the token is settled. $1 and $2 are as for enter(), and $3 is the last stamp. The server reads
-- 'now' when it analyses the guard, so the stamp changes whenever anything that the guard names
-- may have. The CTE never runs: it only names things, which also locks the relations. Before a
-- statement that may write, a guard that skips enter() notes the token in its place.
CREATE OR REPLACE FUNCTION shardring.guard_over(relations regclass[], may_write bool) RETURNS text
LANGUAGE sql STABLE
RETURN format(
    'WITH watched AS (SELECT shardring.revision()%1$s) '
    'SELECT shardring.enter_prepared($1, $2, $3, %2$s, %3$L, %4$L), %2$s '
    'WHERE $3 OPERATOR(pg_catalog.<>) %2$s OR NOT pg_catalog.isempty(shardring.arriving()) '
    'OR NOT $1::bigint OPERATOR(pg_catalog.<@) shardring.settled()%5$s',
    (SELECT string_agg(format(', (SELECT 1 FROM ONLY %s)', r), '') FROM unnest(relations) r),
    '''now''::pg_catalog.timestamptz', relations, shardring.fingerprint(relations),
    CASE WHEN may_write THEN
        ' OR pg_catalog.set_config(''shardring.entered'', $1::pg_catalog.text, true) IS NULL' END);
CALL shardring.permit('shardring.guard_over(regclass[], bool)', 'PUBLIC');

-- Judges a statement by its words. Each word counts as naming every object of that name.
--
-- `guard` is NULL if it must not be kept prepared: it has the server infer types (`infers`), and
-- names a function or a type of the user's, which no guard can check. `stateless` says that it
-- cannot leave anything in the session: it only reads plain tables, with built-in functions.
-- There is no row for a statement whose words are hard to tell.
CREATE OR REPLACE FUNCTION shardring.inspect(query text, infers bool)
RETURNS TABLE (guard text, stateless bool)
LANGUAGE sql STABLE SET jit = off
BEGIN ATOMIC
    WITH words AS MATERIALIZED (
        SELECT array_agg(word) AS words FROM shardring.names_in(shardring.code_of(query))
    ),
    facts AS MATERIALIZED (
        SELECT r.relations, r.plain, f.changes_session,
               words && '{insert,update,delete,merge,into}' AS writes,
               f.of_user OR EXISTS (
                   SELECT FROM pg_type t LEFT JOIN pg_class c ON c.oid = t.typrelid
                    WHERE t.typname = ANY (words) AND t.oid >= 16384 -- not built in
                      AND coalesce(c.relkind, 'c') = 'c') AS names_users_code
          FROM words,
               LATERAL (SELECT coalesce(array_agg(c.oid::regclass ORDER BY c.oid), '{}'),
                               every(c.relkind IN ('r', 'p', 'm') AND NOT c.relrowsecurity)
                          FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
                         WHERE c.relname = ANY (words) AND c.relkind IN ('r', 'p', 'm', 'v', 'f')
                           AND (pg_table_is_visible(c.oid)
                                OR n.nspname = ANY (words) AND has_schema_privilege(n.oid, 'USAGE'))
                       ) AS r(relations, plain),
               LATERAL (SELECT bool_or(oid >= 16384),
                               bool_or(provolatile = 'v' OR strpos(proname, '_to_xml') > 0)
                          FROM pg_proc WHERE proname = ANY (words)
                       ) AS f(of_user, changes_session)
    ),
    verdict AS MATERIALIZED (
        SELECT relations, names_users_code,
               (writes OR names_users_code OR changes_session OR NOT plain) IS NOT TRUE
               -- An operator or a cast calls its function without naming it.
               AND NOT EXISTS (
                   SELECT FROM (SELECT oprcode::oid FROM pg_operator WHERE oid >= 16384
                                UNION ALL
                                SELECT castfunc FROM pg_cast WHERE oid >= 16384) AS unnamed(function)
                    WHERE (SELECT l.lanname NOT IN ('c', 'internal')
                             FROM pg_proc f JOIN pg_language l ON l.oid = f.prolang
                            WHERE f.oid = function)) AS stateless
          FROM facts
    )
    SELECT CASE WHEN (infers AND names_users_code) IS NOT TRUE
                THEN shardring.guard_over(relations, NOT stateless) END, stateless
      FROM verdict
     WHERE strpos(lower(query COLLATE "C"), 'u&"') = 0
       AND (strpos(query, chr(92)) = 0 OR current_setting('standard_conforming_strings')::bool);
END;
CALL shardring.permit('shardring.inspect(text, bool)', 'PUBLIC');
