-- Whether a database can be a shard, and the operator can work in it.
-- Like every check, it returns severity, message, detail, hint and probe.
SELECT severity, message, detail, hint, NULL
  FROM (VALUES
    (current_setting('server_encoding') <> 'UTF8', 'problem',
     format('database "%s" is encoded in %s, not UTF8', current_database(),
            current_setting('server_encoding')),
     'Text would hash differently here than in the routers.',
     'Dump it, and restore it into a database made with ENCODING ''UTF8''.'),

    ((hashint8(-9223372036854775807 - 1), hashint8(1), hashtext('ALFKI' COLLATE "C"),
      uuid_hash('a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'))
     <> (-96758253, -1905060026, -1668740370, 1154666245), 'problem',
     'the server hashes keys differently from the routers',
     'Big-endian machines do.', 'Use a server on a little-endian machine.'),

    (pg_is_in_recovery(), 'problem', 'the server is a standby',
     'A shard must take writes.', 'Give the address of the primary.'),

    (to_regnamespace('shardring') IS NULL
     AND NOT has_database_privilege(current_database(), 'CREATE'), 'problem',
     format('role %I may not create a schema in database "%s"', current_user, current_database()),
     'Every shard has a schema named shardring.',
     format('GRANT CREATE ON DATABASE %I TO %I;', current_database(), current_user)),

    (EXISTS (SELECT FROM pg_namespace
              WHERE nspname = 'shardring' AND NOT pg_has_role(nspowner, 'USAGE')), 'problem',
     format('role %I does not own the shardring schema', current_user), '',
     (SELECT format('Connect as %s, or: GRANT %1$s TO %I;', nspowner::regrole, current_user)
        FROM pg_namespace WHERE nspname = 'shardring')),

    (EXISTS (SELECT FROM pg_stat_replication r JOIN pg_stat_activity a USING (pid)
              WHERE a.datid IS NULL AND r.state IS NULL), 'move',
     format('role %I may not see how far the standbys are', current_user),
     'Moved rows are deleted only once the standbys know of the handover.',
     format('GRANT pg_read_all_stats TO %I;', current_user))
  ) AS finding(applies, severity, message, detail, hint)
 WHERE applies
UNION ALL
-- A sequence that belongs to a column changes hands with its table.
SELECT 'move', format('role %I does not own sequence %s', current_user, c.oid::regclass),
       'Every sequence gets its own range of ids on each shard.',
       CASE WHEN rolsuper
            THEN format('As a superuser: ALTER TABLE %s OWNER TO %I;',
                        coalesce(d.refobjid, c.oid)::regclass, current_user)
            ELSE format('GRANT %I TO %I;', rolname, current_user) END, NULL
  FROM pg_class c JOIN pg_roles r ON r.oid = c.relowner
  LEFT JOIN pg_depend d ON d.classid = c.tableoid AND d.objid = c.oid AND d.refobjsubid > 0
 WHERE c.relkind = 'S' AND c.relpersistence <> 't' AND NOT pg_has_role(c.relowner, 'USAGE')
   AND (c.relnamespace NOT IN (SELECT oid FROM provider_schema)
        OR c.oid IN (SELECT u.refobjid FROM part p JOIN pg_attrdef a ON a.adrelid = p.oid
                       JOIN pg_depend u ON (u.classid, u.objid) = (a.tableoid, a.oid)
                      WHERE u.refclassid = 'pg_class'::regclass))
   AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid
                                           AND deptype = 'e')
