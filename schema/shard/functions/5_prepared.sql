-- What lets a router keep a statement prepared, and skip the cleaning after it.
--
-- PostgreSQL infers the types of a prepared statement's parameters once, and keeps them when a
-- column is retyped. So such a statement runs behind a guard that fails once a relation that it
-- names has changed. router/README.md has the argument.

-- Changes whenever one of the relations is altered or replaced. With xmax it does so even under a
-- snapshot that is older than the change. A new trigger changes no row that such a snapshot sees,
-- so the fingerprint `with_triggers` holds only at one isolation level.
CREATE OR REPLACE FUNCTION shardring.fingerprint(relations regclass[], with_triggers bool)
RETURNS text LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN encode(sha256(convert_to(concat(
        (SELECT string_agg(concat_ws(' ', c.oid, c.xmin, c.xmax, a.xmin, a.xmax), ' '
                           ORDER BY c.oid, a.attnum)
           FROM pg_class c LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0
          WHERE c.oid = ANY (relations::oid[])),
        (SELECT concat(current_setting('transaction_isolation'),
                       array_agg(concat_ws(' ', oid, xmin) ORDER BY oid))
           FROM pg_trigger WHERE with_triggers AND tgrelid = ANY (relations::oid[])
         HAVING with_triggers)), 'UTF8')), 'hex');
END $$;
CALL shardring.permit('shardring.fingerprint(regclass[], bool)', 'PUBLIC');

CREATE OR REPLACE FUNCTION shardring.assert_unchanged(relations regclass[], with_triggers bool,
                                                      fingerprint text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF shardring.fingerprint(relations, with_triggers) OPERATOR(pg_catalog.<>) fingerprint THEN
        RAISE feature_not_supported
        USING MESSAGE = 'a table has changed since this statement was prepared';
    END IF;
END $$;
CALL shardring.permit('shardring.assert_unchanged(regclass[], bool, text)', 'PUBLIC');

-- enter(), for a statement that was prepared when its relations had that fingerprint. They have it
-- still if the guard's stamp is the one that it had last.
CREATE OR REPLACE FUNCTION shardring.enter_prepared(token int8, epoch int8,
                                                    last_stamp timestamptz, stamp timestamptz,
                                                    relations regclass[], with_triggers bool,
                                                    fingerprint text)
RETURNS int8 LANGUAGE plpgsql AS $$
BEGIN
    IF stamp OPERATOR(pg_catalog.<>) last_stamp THEN
        PERFORM shardring.assert_unchanged(relations, with_triggers, fingerprint);
    END IF;
    RETURN shardring.enter(token, epoch);
END $$;
CALL shardring.permit(
    'shardring.enter_prepared(int8, int8, timestamptz, timestamptz, regclass[], bool, text)',
    'PUBLIC');

-- The SQL to run before a prepared statement, and for a stateless write also after it.
--
-- The guard returns the map's revision and a stamp, or no row if neither is new and the token is
-- settled. $1 and $2 are as for enter(), and $3 is the last stamp. The server reads 'now' when it
-- analyses the guard, so the stamp changes whenever anything that the guard names may have. The CTE
-- never runs: it only names things, which also locks the relations. Before a statement that may
-- write, a guard that skips enter() notes the token in its place.
--
-- The guard's lock does not keep a trigger from being created, and only the write's own does. So
-- the recheck follows the write, and looks again if the server has just had to analyse it.
CREATE OR REPLACE FUNCTION shardring.guards_over(relations regclass[], writes bool, stateless bool)
RETURNS TABLE (guard text, recheck text) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT format('WITH watched AS (SELECT shardring.revision(), %1$s) '
                  'SELECT shardring.enter_prepared($1, $2, $3, %2$s, %3$s), %2$s '
                  'WHERE $3 OPERATOR(pg_catalog.<>) %2$s '
                  'OR NOT pg_catalog.isempty(shardring.arriving()) '
                  'OR NOT $1::bigint OPERATOR(pg_catalog.<@) shardring.settled()%4$s',
                  watched, stamp, arguments,
                  CASE WHEN writes OR NOT stateless THEN
                      ' OR pg_catalog.set_config(''shardring.entered'', $1::pg_catalog.text, true) '
                      'IS NULL' END),
           CASE WHEN writes AND stateless THEN
               format('WITH watched AS (SELECT %1$s) SELECT shardring.assert_unchanged(%3$s) '
                      'WHERE %2$s OPERATOR(pg_catalog.=) pg_catalog.now()',
                      watched, stamp, arguments) END
      FROM (SELECT (SELECT coalesce(string_agg(format('(SELECT 1 FROM ONLY %s)', r), ', '), '1')
                      FROM unnest(relations) r),
                   '''now''::pg_catalog.timestamptz',
                   format('%L, %L, %L', relations, writes AND stateless,
                          shardring.fingerprint(relations, writes AND stateless))
           ) AS piece(watched, stamp, arguments);
END;
CALL shardring.permit('shardring.guards_over(regclass[], bool, bool)', 'PUBLIC');

-- Whether a built-in function may leave something in the session.
CREATE OR REPLACE FUNCTION shardring.changes_session(name name, volatility "char") RETURNS bool
LANGUAGE sql IMMUTABLE RETURN volatility = 'v' OR strpos(name, '_to_xml') > 0;
CALL shardring.permit('shardring.changes_session(name, "char")', 'PUBLIC');

-- Whether a statement with those words can write to the table and run none of the user's code, draw
-- on no sequence, and write to no other table. The fingerprint covers all that this reads.
CREATE OR REPLACE FUNCTION shardring.is_written_plainly(relation oid, words name[]) RETURNS bool
LANGUAGE sql STABLE
RETURN (
    WITH write(events, takes_defaults) AS (
        -- The bits of pg_trigger.tgtype. A MERGE names each of its actions.
        SELECT 4 * ('insert' = ANY (words))::int + 8 * ('delete' = ANY (words))::int
               + 16 * ('update' = ANY (words))::int, words && '{insert,default}'
    ),
    expression(tree) AS (
        SELECT conbin FROM pg_constraint WHERE conrelid = relation
        UNION ALL
        SELECT adbin FROM write, pg_attrdef JOIN pg_attribute
                                              ON (attrelid, attnum) = (adrelid, adnum)
         WHERE adrelid = relation AND (takes_defaults OR attgenerated <> '')
    )
    SELECT NOT (relhasrules OR relhassubclass)
       AND NOT EXISTS (
               SELECT FROM pg_trigger g JOIN pg_proc f ON f.oid = g.tgfoid
                WHERE g.tgrelid = relation AND g.tgtype & events <> 0
                  AND f.pronamespace <> 'shardring'::regnamespace
                  AND (f.oid >= 16384 OR f.proname ~ '^RI_FKey_(cascade|set)'))
       -- A domain has checks and a default of its own, and other types may hold one.
       AND NOT EXISTS (
               SELECT FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
                WHERE a.attrelid = relation AND (takes_defaults AND a.attidentity <> ''
                                                 OR t.oid >= 16384 AND t.typtype <> 'e'))
       AND NOT EXISTS (
               SELECT FROM expression,
                           regexp_matches(tree::text, ':(?:op)?funcid ([0-9]+)', 'g') AS called
                           JOIN pg_proc f ON f.oid = called[1]::oid
                WHERE f.oid >= 16384 OR shardring.changes_session(f.proname, f.provolatile))
       AND NOT EXISTS (SELECT FROM expression WHERE strpos(tree::text, '{COERCETODOMAIN ') > 0)
      FROM pg_class, write WHERE oid = relation);
CALL shardring.permit('shardring.is_written_plainly(oid, name[])', 'PUBLIC');

-- Judges a statement by its words. Each word counts as naming every object of that name.
--
-- `guard` is NULL if it must not be kept prepared: it has the server infer types (`infers`), and
-- names a function or a type of the user's, which no guard can check. `stateless` says that it
-- cannot leave anything in the session: it only reads or writes plain tables, with built-in
-- functions. There is no row for a statement whose words are hard to tell.
CREATE OR REPLACE FUNCTION shardring.inspect(query text, infers bool)
RETURNS TABLE (guard text, stateless bool, recheck text)
LANGUAGE sql STABLE SET jit = off
BEGIN ATOMIC
    WITH words AS MATERIALIZED (
        SELECT array_agg(word) AS words FROM shardring.names_in(shardring.code_of(query))
    ),
    facts AS MATERIALIZED (
        SELECT words, r.relations, r.plain, f.changes_session,
               words && '{insert,update,delete,merge}' AS writes,
               'into' = ANY (words) AND (words && '{temp,temporary,pg_temp}'
                                         OR NOT words && '{insert,merge}') AS may_create,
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
                               bool_or(shardring.changes_session(proname, provolatile))
                          FROM pg_proc WHERE proname = ANY (words)
                       ) AS f(of_user, changes_session)
    ),
    verdict AS MATERIALIZED (
        SELECT relations, writes, names_users_code,
               (may_create OR names_users_code OR changes_session OR NOT plain) IS NOT TRUE
               AND (writes IS NOT TRUE
                    OR current_setting('transaction_isolation') = 'read committed'
                       AND (SELECT every(shardring.is_written_plainly(r, words))
                              FROM unnest(relations) r) IS TRUE)
               -- An operator or a cast calls its function without naming it.
               AND NOT EXISTS (
                   SELECT FROM (SELECT oprcode::oid FROM pg_operator WHERE oid >= 16384
                                UNION ALL
                                SELECT castfunc FROM pg_cast WHERE oid >= 16384) AS used(function)
                    WHERE (SELECT l.lanname NOT IN ('c', 'internal')
                             FROM pg_proc f JOIN pg_language l ON l.oid = f.prolang
                            WHERE f.oid = function)) AS stateless
          FROM facts
    )
    SELECT CASE WHEN (infers AND names_users_code) IS NOT TRUE THEN guard END, stateless, recheck
      FROM verdict, shardring.guards_over(relations, writes IS TRUE, stateless)
     WHERE strpos(lower(query COLLATE "C"), 'u&"') = 0
       AND (strpos(query, chr(92)) = 0 OR current_setting('standard_conforming_strings')::bool);
END;
CALL shardring.permit('shardring.inspect(text, bool)', 'PUBLIC');
