-- The settings that change what a statement answers, and each place that gives one a value here, as
-- JSON for setting_differences.sql. $1 lists the custom ones, and $2 is what this connection asked
-- for when it logged in. $3 is the part of that which is in the shard's address.
--
-- Of a setting's places, the lowest in rank holds. The server's own value can be read only from a
-- session, and is hidden if this session got the setting from its role or its connection.
WITH builtin(name) AS (
    SELECT unnest('{TimeZone, timezone_abbreviations, DateStyle, IntervalStyle, lc_monetary,
                    lc_numeric, lc_time, extra_float_digits, bytea_output, xmlbinary, xmloption,
                    client_encoding, search_path, default_text_search_config,
                    gin_fuzzy_search_limit, standard_conforming_strings, backslash_quote,
                    array_nulls, transform_null_equals, quote_all_identifiers,
                    default_transaction_isolation, default_transaction_read_only, role,
                    row_security, session_replication_role}'::text[])
),
setting(name) AS (TABLE builtin UNION SELECT unnest($1::text[])),
this_database AS (SELECT oid FROM pg_database WHERE datname = current_database()),
stored(name, role, rank, value) AS (
    SELECT name, CASE setrole WHEN 0 THEN '' ELSE pg_get_userbyid(setrole) END,
           1 + 2 * (setrole = 0)::int + (setdatabase = 0)::int, substr(entry, length(name) + 2)
      FROM pg_db_role_setting, unnest(setconfig) AS entry
      JOIN setting ON lower(name) = lower(split_part(entry, '=', 1))
     WHERE setdatabase IN (0, (TABLE this_database))
),
place(name, role, rank, value, is_hidden) AS (
    SELECT *, false FROM stored
    UNION ALL
    SELECT name, '', 0, coalesce(reset_val, current_setting(name, true)), false
      FROM setting LEFT JOIN pg_settings USING (name)
     WHERE lower(name) IN (SELECT translate(m[1], '-', '_')
                             FROM regexp_matches(lower($3), '(?:-c\s*|--)([^\s=]+)=', 'g') AS m)
    UNION ALL
    SELECT name, '', 5,
           CASE WHEN name = 'role' THEN 'none'
                WHEN name IN (TABLE builtin) THEN reset_val
                -- A module's default counts as no value, since this session may not have loaded it.
                WHEN source IS DISTINCT FROM 'default' THEN nullif(current_setting(name, true), '')
           END,
           name NOT IN ('role', 'client_encoding')
           AND (name IN (SELECT name FROM stored WHERE role = session_user)
                OR strpos(lower(translate($2, '-', '_')), lower(name) || '=') > 0)
      FROM setting LEFT JOIN pg_settings USING (name)
),
-- The roles that own something here, or have a privilege.
named(oid) AS (
    SELECT refobjid FROM pg_shdepend
     WHERE dbid = (TABLE this_database) AND refclassid = 'pg_authid'::regclass
    UNION SELECT setrole FROM pg_db_role_setting
           WHERE setdatabase = (TABLE this_database) AND setrole <> 0
    UNION SELECT oid FROM pg_roles WHERE rolname IN ('pg_read_all_data', 'pg_write_all_data')
),
-- A role's settings hold when it logs in. Those of a role that has no access here do not matter.
login AS (
    SELECT rolname AS name, rolsuper AS is_superuser,
           has_database_privilege(r.oid, (TABLE this_database), 'CONNECT')
           AND (rolname = session_user
                OR EXISTS (SELECT FROM named WHERE pg_has_role(r.oid, named.oid, 'MEMBER'))
                OR EXISTS (SELECT FROM pg_class, aclexplode(relacl)
                            WHERE oid >= 16384 AND grantee = 0
                              AND relnamespace IS DISTINCT FROM to_regnamespace('shardring')
                              AND oid NOT IN (SELECT objid FROM pg_depend WHERE deptype = 'e')))
               AS has_access
      FROM pg_roles r WHERE rolcanlogin
)
SELECT json_build_object(
    'operator', session_user,
    'server', concat(extract(epoch FROM pg_postmaster_start_time()), ' ', current_setting('port')),
    'places', (SELECT json_agg(p) FROM place p),
    'logins', (SELECT json_agg(l) FROM login l));
