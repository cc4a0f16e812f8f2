-- Runs the pieces of a dump, and names the object whose piece fails. The setting shardring.script
-- has them as JSON, and shardring.facts has the last column of the model's objects.sql.
--
-- A dump wants an empty search path, which is safest, but which two things cannot do with:
-- - IS DISTINCT FROM and the like cannot name the schema of their "=". That of ltree is not found,
--   and for that of citext, the one of text is taken. Such pieces get the operators' schemas.
-- - The body of an SQL function is read when an index uses it. If some name is not found, all runs
--   again, with the model's own search path for tables and their indexes.
DO $$
DECLARE
    facts jsonb := current_setting('shardring.facts');
    piece record;
    state text;
    cause text;
BEGIN
    FOR attempt IN 1..2 LOOP
        BEGIN
            FOR piece IN
                WITH entry AS (
                    SELECT position, sql, field[1] AS name, field[2] AS type,
                           nullif(field[3], '-') AS schema, field[4] AS owner
                      FROM ROWS FROM (json_to_recordset(current_setting('shardring.script')::json)
                                      AS (header text, sql text))
                           WITH ORDINALITY AS p(header, sql, position),
                           regexp_match(regexp_replace(header, '; Tablespace: .*', ''),
                                        '^(.*); Type: ([A-Z ]+); Schema: (.*); Owner: ?(.*)$')
                           AS field
                )
                SELECT coalesce(lower(type) || ' "' || name || '"'
                                || coalesce(' in schema "' || schema || '"', ''),
                                'the schema') AS object, schema, owner,
                       concat_ws(', ', 'pg_catalog',
                                 CASE WHEN attempt = 2
                                           AND type ~ 'TABLE|INDEX|CONSTRAINT|STATISTICS'
                                      THEN facts ->> 'search_path' END,
                                 CASE WHEN sql ~ 'DISTINCT FROM|NULLIF[(]|CASE |USING [(]'
                                      THEN facts ->> 'equality_path' END, 'pg_temp') AS path,
                       -- These may have been made beforehand, by hand or by the provider.
                       regexp_replace(
                           regexp_replace(sql, '^CREATE (SCHEMA|SERVER|USER MAPPING) ',
                                          E'\\&IF NOT EXISTS '),
                           '^CREATE (?=FUNCTION |PROCEDURE )', 'CREATE OR REPLACE ') AS sql
                  FROM entry
                 -- Only an extension's owner may comment on it, and it brings its own comment.
                 WHERE (type = 'COMMENT' AND schema IS NULL AND name ~ '^EXTENSION '
                        OR facts -> 'kept_roles' ? owner) IS NOT TRUE
                 ORDER BY position
            LOOP
                -- A role can own only where it may create. The grants are mended later.
                IF EXISTS (SELECT FROM pg_namespace n, pg_roles r
                            WHERE nspname = piece.schema::name AND rolname = piece.owner::name
                              AND NOT has_schema_privilege(r.oid, n.oid, 'CREATE')) THEN
                    EXECUTE format('GRANT CREATE ON SCHEMA %I TO %I', piece.schema, piece.owner);
                END IF;
                PERFORM set_config('search_path', piece.path, false);
                EXECUTE piece.sql;
                SET search_path = pg_catalog, pg_temp;
            END LOOP;
            EXIT;
        EXCEPTION WHEN OTHERS THEN
            GET STACKED DIAGNOSTICS state = RETURNED_SQLSTATE, cause = PG_EXCEPTION_DETAIL;
            IF state = '53200' THEN
                RAISE 'cannot clone %: %', piece.object, SQLERRM USING ERRCODE = state,
                    DETAIL = 'One transaction makes the schema, and locks each table and index.',
                    HINT = format('Raise max_locks_per_transaction to %s on the new shard''s '
                                  'server and its standbys, and restart them.',
                                  greatest(2 * current_setting('max_locks_per_transaction')::int,
                                           (facts -> 'locks')::int
                                           / current_setting('max_connections')::int + 1));
            ELSIF attempt = 2 OR state NOT IN ('42883', '42P01', '42704') THEN
                RAISE 'cannot clone %: %', piece.object, SQLERRM USING ERRCODE = state,
                    DETAIL = concat_ws(E'\n', nullif(cause, ''), left(piece.sql, 500)),
                    HINT = CASE WHEN state IN ('42883', '42P01', '42704')
                                THEN 'Make what it needs on the new shard. If a function''s body '
                                     'names that with no schema, use ALTER FUNCTION ... SET '
                                     'search_path on the existing shards. '
                                ELSE 'Mend that, and try again. ' END
                           || 'Or make the schema on the new shard yourself, with no rows.';
            END IF;
        END;
    END LOOP;
    SET standard_conforming_strings = on;
END $$
