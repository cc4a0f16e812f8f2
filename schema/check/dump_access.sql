-- pg_dump locks every table, even to dump only its definition.
SELECT 'problem', format('role %I may not read table %s', current_user, c.oid::regclass),
       'pg_dump needs that to clone the schema.',
       format('GRANT SELECT ON %s TO %I;', c.oid::regclass, current_user), NULL
  FROM pg_class c
 WHERE c.relkind IN ('r', 'p') AND c.relpersistence <> 't' AND c.oid >= 16384
   AND c.relnamespace <> 'shardring'::regnamespace AND c.oid NOT IN (SELECT oid FROM part)
   AND NOT has_table_privilege(c.oid, 'SELECT')
   AND NOT EXISTS (SELECT FROM pg_depend
                    WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e')
