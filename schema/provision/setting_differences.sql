-- Of the candidates that setting_candidates.sql has left in this transaction, those that mean
-- something else here than on the model. With shardring.mend on, the statement that mends each is
-- run if it touches this database alone, and this role may. The columns are those of
-- migrations/provision/settings.c.
DO $$
DECLARE
    c        record;
    meanings text[];
    fix      text;
    failure  text;
    found    jsonb := '[]';
BEGIN
    SET LOCAL client_min_messages = error;
    FOR c IN SELECT * FROM jsonb_to_recordset(current_setting('shardring.candidates')::jsonb)
                           AS c(name text, role text, "values" text[], hidden bool[], bases text[],
                                ranks int[], in_address bool) LOOP
        -- One value has many spellings, and the server knows them.
        FOR side IN 1..2 LOOP
            meanings[side] := c.values[side];
            CONTINUE WHEN c.name ~ '\.|^role$';
            BEGIN
                IF c.name = 'search_path' THEN
                    meanings[side] := coalesce(string_agg(quote_literal(name), ', '), '''''')
                      FROM regexp_matches(c.values[side], '"((?:[^"]|"")*)"|([^,\s]+)', 'g') AS w,
                           coalesce(replace(w[1], '""', '"'), lower(w[2])) AS name;
                ELSIF c.name ~ '^lc_' THEN
                    meanings[side] := regexp_replace(
                        regexp_replace(lower(c.values[side]), '\.utf-?8', ''), '^posix$', 'c');
                ELSE
                    PERFORM set_config(c.name, c.bases[side], true) WHERE c.name = 'DateStyle';
                    c.values[side] := set_config(c.name, c.values[side], true);
                    meanings[side] := CASE c.name
                        WHEN 'extra_float_digits' THEN least(c.values[side]::int, 1)::text
                        WHEN 'TimeZone' THEN (
                            SELECT md5(string_agg(to_char(t, 'HH24MISS TZ'), ''))
                              FROM generate_series(timestamptz '1900-01-01Z', '2050-01-01Z',
                                                   '120 hours') AS t)
                        ELSE c.values[side] END;
                    RAISE SQLSTATE 'SR000'; -- takes the setting back
                END IF;
            EXCEPTION WHEN SQLSTATE 'SR000' OR invalid_parameter_value OR insufficient_privilege
                           OR undefined_object OR invalid_schema_name THEN
            END;
        END LOOP;
        CONTINUE WHEN meanings[1] IS NOT DISTINCT FROM meanings[2] AND true <> ALL (c.hidden);

        SELECT string_agg(format('ALTER %s %s %s%s;', scope,
                                 CASE WHEN c.values[1] IS NULL THEN 'RESET' ELSE 'SET' END, quoted,
                                 ' = ' || CASE c.name WHEN 'search_path' THEN meanings[1]
                                                      ELSE quote_literal(c.values[1]) END), ' ')
          INTO fix
          FROM (VALUES (1, format('ROLE %I IN DATABASE %I', c.role, current_database())),
                       (2, format('ROLE %I', c.role)),
                       (3, format('DATABASE %I', current_database())),
                       (4, 'ROLE ALL'), (5, 'SYSTEM')) AS place(rank, scope),
               (SELECT string_agg(quote_ident(lower(part)), '.')
                  FROM string_to_table(c.name, '.') AS part) AS name(quoted)
         WHERE CASE WHEN c.values[1] IS NULL THEN rank = ANY (c.ranks)
                    ELSE rank = CASE c.role WHEN '' THEN 3 ELSE 1 END END;

        failure := '';
        IF c.in_address THEN
            SELECT NULL, 'the options in the shard''s address set it' INTO fix, failure;
        -- The operator must stay the role that has made the schema.
        ELSIF current_setting('shardring.mend')::bool AND NOT c.hidden[1]
           AND (c.values[1] IS NOT NULL OR c.ranks <@ '{1,3}')
           AND NOT (c.name = 'role' AND c.role IN ('', session_user)) THEN
            BEGIN
                EXECUTE fix;
                failure := NULL;
            EXCEPTION WHEN invalid_parameter_value OR insufficient_privilege THEN
                failure := SQLERRM;
            END;
        END IF;
        -- A custom setting may be a secret, and what shardctl prints may go into a log.
        IF c.name ~ '\.' THEN
            fix := replace(fix, ' = ' || quote_nullable(c.values[1]), ' = ...');
            c.values := ARRAY[left(c.values[1], 0) || '...', left(c.values[2], 0) || '...'];
        END IF;
        found := found || jsonb_build_array(jsonb_build_array(
            c.name, c.role, c.values[1], c.hidden[1], c.values[2], c.hidden[2], fix, failure));
    END LOOP;
    PERFORM set_config('shardring.candidates', found::text, true);
END $$;
SELECT d ->> 0, d ->> 1, d ->> 2, d ->> 3 = 'true', d ->> 4, d ->> 5 = 'true', d ->> 6, d ->> 7
  FROM jsonb_array_elements(current_setting('shardring.candidates')::jsonb) AS d;
