-- The limits that leave shardctl fewer connections than $1 in this database, or $2 on this server.
-- Another role's kind of backend is hidden, so a client is whatever has a database and a role.
WITH other AS (
    SELECT datname, usename FROM pg_stat_activity
     WHERE datname IS NOT NULL AND usename IS NOT NULL
       AND pid NOT IN (SELECT pid FROM pg_locks
                        WHERE (locktype, classid) = ('advisory', 1397902920) AND pid IS NOT NULL)
), reserved AS (
    SELECT coalesce(sum(setting::int), 0) AS count FROM pg_settings
     WHERE name = 'superuser_reserved_connections'
        OR (name = 'reserved_connections'
            AND NOT pg_has_role(session_user, to_regrole('pg_use_reserved_connections'), 'USAGE'))
)
SELECT 'problem', format('%s allows too few connections', subject),
       format('shardctl needs %s, and %s are left for it.', needed, greatest(allowed - used, 0)),
       format('Close other sessions, or %s', format(remedy, used + needed, name)), NULL
  FROM pg_roles r, pg_database d, reserved,
       LATERAL (VALUES
    (format('database %I', d.datname), d.datname, $1::int,
     CASE WHEN NOT rolsuper THEN datconnlimit END,
     (SELECT count(*) FROM other WHERE datname = d.datname),
     'raise the limit: ALTER DATABASE %2$I CONNECTION LIMIT %1$s;'),

    (format('role %I', rolname), rolname, $2::int, CASE WHEN NOT rolsuper THEN rolconnlimit END,
     (SELECT count(*) FROM other WHERE usename = rolname),
     'raise the limit: ALTER ROLE %2$I CONNECTION LIMIT %1$s;'),

    ('the server', NULL, $2::int, current_setting('max_connections')::int,
     (SELECT count(*) FROM other) + CASE WHEN rolsuper THEN 0 ELSE reserved.count END,
     'raise max_connections to %s.')
       ) AS bound(subject, name, needed, allowed, used, remedy)
 WHERE rolname = session_user AND d.datname = current_database()
   AND allowed >= 0 AND allowed - used < needed
