-- The array $1, and the custom settings, such as app.region, that this database shows a sign of.
-- The server lists none of them, so they are looked for where they are set and where they are read.
WITH tree(tree, class, oid, relation) AS (
    SELECT polqual, tableoid, oid, polrelid FROM pg_policy
    UNION ALL SELECT polwithcheck, tableoid, oid, polrelid FROM pg_policy
    UNION ALL SELECT adbin, tableoid, oid, adrelid FROM pg_attrdef
    UNION ALL SELECT conbin, tableoid, oid, conrelid FROM pg_constraint WHERE contype = 'c'
    UNION ALL SELECT ev_action, tableoid, oid, 0 FROM pg_rewrite WHERE oid >= 16384
    UNION ALL SELECT tgqual, tableoid, oid, 0 FROM pg_trigger
    UNION ALL SELECT prosqlbody, tableoid, oid, 0 FROM pg_proc WHERE oid >= 16384
),
code(text) AS (
    SELECT prosrc FROM pg_proc WHERE oid >= 16384
    UNION ALL
    SELECT CASE class WHEN 'pg_rewrite'::regclass THEN pg_get_ruledef(oid)
                      WHEN 'pg_trigger'::regclass THEN pg_get_triggerdef(oid)
                      WHEN 'pg_proc'::regclass THEN pg_get_function_sqlbody(oid)
                      ELSE pg_get_expr(tree, relation) END
      FROM tree WHERE tree::text ~ ':funcid (2077|3294) ' -- the two forms of current_setting
),
-- Few roles may read the server's files, and a query that names the function fails for the others.
in_files(name) AS (
    SELECT found[1]
      FROM regexp_matches(
               CASE WHEN has_function_privilege('pg_show_all_file_settings()', 'EXECUTE')
                    THEN query_to_xml('SELECT name FROM pg_show_all_file_settings()'
                                      ' EXCEPT SELECT name FROM pg_settings', false, true, '')::text
               END, '<name>([^<]*)', 'g') AS found
),
named(name) AS (
    SELECT split_part(entry, '=', 1) FROM pg_db_role_setting, unnest(setconfig) AS entry
     WHERE setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
    UNION ALL
    SELECT found[1]
      FROM code, regexp_matches(text, $$current_setting\s*\(\s*'+([\w$.]+)'$$, 'gi') AS found
     WHERE strpos(lower(text), 'current_setting') > 0
    UNION ALL
    TABLE in_files
    UNION ALL
    -- These change what a search finds.
    SELECT unnest('{pg_trgm.similarity_threshold, pg_trgm.word_similarity_threshold,
                    pg_trgm.strict_word_similarity_threshold, hnsw.ef_search, ivfflat.probes,
                    plpgsql.variable_conflict}'::text[])
)
SELECT ARRAY(SELECT lower(name) FROM named
              WHERE name ~ '^[\w$]+(\.[\w$]+)+$'
                -- These modules only log, measure or plan.
                AND name !~* '^(shardring|auto_explain|pgaudit|pg_hint_plan|pg_stat_\w+)\.'
             UNION SELECT unnest($1::text[]));
