-- Runs the attempts in the setting shardring.attempts, and rolls each back. They are a JSON array
-- of [subject, statements]; after a failure, the next ones on the same subject are left out.
-- Gives a row for each failure: its place in the array, and the server's words.
DO $$
DECLARE
    attempt  record;
    failed   text;
    failures jsonb := '{}';
    detail   text;
    context  text;
BEGIN
    FOR attempt IN SELECT n - 1 AS place, value ->> 0 AS subject, value ->> 1 AS statements
                     FROM jsonb_array_elements(current_setting('shardring.attempts')::jsonb)
                          WITH ORDINALITY AS a(value, n) LOOP
        CONTINUE WHEN attempt.subject = failed;
        BEGIN
            EXECUTE attempt.statements;
            RAISE SQLSTATE 'SR000'; -- takes back its settings and locks
        EXCEPTION
            WHEN SQLSTATE 'SR000' THEN
            WHEN lock_not_available OR deadlock_detected THEN RAISE;
            WHEN OTHERS THEN
                GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL,
                                        context = PG_EXCEPTION_CONTEXT;
                failed := attempt.subject;
                -- The last two lines of the context are this block's own.
                context := substring(context FROM '^(.*)\n[^\n]*"[^\n]*\n[^\n]*$');
                failures := failures || jsonb_build_object(attempt.place, concat_ws(
                    E'\n', SQLERRM, nullif(detail, ''), nullif(split_part(context, E'\n', 1), '')));
        END;
    END LOOP;
    PERFORM set_config('shardring.attempts', failures::text, true);
END $$;
SELECT key::int, value FROM jsonb_each_text(current_setting('shardring.attempts')::jsonb) ORDER BY 1
