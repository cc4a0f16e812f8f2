-- Runs the trials of id_widths.sql that are in the setting shardring.trials, each with the ids
-- first <= present <= top, which count upwards whatever their sign. Gives a row for each trial that
-- works up to `present` but not up to `top`: its place, and the highest top that it works with.
--
-- An expression that keeps only some digits, or a remainder, gives the top id the same value as a
-- lower one. So the ids that are tried are those that it might be taken for.
DO $$
DECLARE
    trial  record;
    good   numeric; -- the highest top that is known to work
    bad    numeric;
    tried  numeric;
    works  bool;
    limits jsonb := '{}';
BEGIN
    FOR trial IN SELECT * FROM jsonb_to_recordset(current_setting('shardring.trials')::jsonb)
                     AS t(place int, sql text, sign int, first numeric, present numeric,
                          top numeric)
    LOOP
        SELECT NULL, NULL, trial.top INTO good, bad, tried;
        LOOP
            BEGIN
                SET LOCAL transaction_read_only = on;
                EXECUTE format('SELECT count(DISTINCT v::text) = count(*) '
                               '       AND NOT bool_or(v::text ~ ''##'' AND v::text !~ ''\d'') '
                               '  FROM (SELECT %s FROM unnest($1) AS shardring_id) AS s(v)',
                               trial.sql)
                   INTO works
                  USING ARRAY(SELECT DISTINCT (trial.sign * id)::int8
                                FROM (SELECT 10::numeric ^ generate_series(0, 18)
                                      UNION SELECT 2::numeric ^ generate_series(1, 62)
                                      UNION SELECT m[1]::numeric
                                              FROM regexp_matches(trial.sql, '[1-9]\d*', 'g') AS m
                                     ) AS divisors(n),
                                     unnest(ARRAY[tried, tried - n, div(tried, n), tried % n]) AS id
                               WHERE id BETWEEN trial.first AND tried);
                RAISE SQLSTATE 'SR000'; -- takes back the setting
            EXCEPTION
                WHEN SQLSTATE 'SR000' THEN
                WHEN lock_not_available OR deadlock_detected THEN RAISE;
                WHEN OTHERS THEN works := false;
            END;
            IF works THEN good := tried; ELSE bad := tried; END IF;
            -- One that fails with today's ids is meant to repeat, or cannot be tried.
            EXIT WHEN bad IS NULL OR bad <= trial.present OR bad - good = 1;
            tried := coalesce(div(good + bad, 2), trial.present);
        END LOOP;
        IF good < bad THEN
            limits := limits || jsonb_build_object(trial.place, good::int8);
        END IF;
    END LOOP;
    PERFORM set_config('shardring.trials', limits::text, true);
END $$;
SELECT key::int, value FROM jsonb_each_text(current_setting('shardring.trials')::jsonb) ORDER BY 1
