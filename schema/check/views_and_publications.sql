-- Materialized views and publications that draw on the registered tables.
WITH RECURSIVE reader(oid) AS (
    SELECT oid FROM part WHERE role = 'sharded'
    UNION
    SELECT w.ev_class
      FROM reader r
      JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = r.oid
      JOIN pg_rewrite w ON d.classid = 'pg_rewrite'::regclass AND w.oid = d.objid
),
-- A publication may name a partition by any of its ancestors.
published AS (
    SELECT DISTINCT b.pubname, b.pubdelete, p.oid, p.role
      FROM pg_publication b JOIN pg_publication_tables t USING (pubname)
      JOIN pg_namespace n ON n.nspname = t.schemaname
      JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = t.tablename
      JOIN part p ON c.oid = p.oid OR c.oid IN (SELECT relid FROM pg_partition_ancestors(p.oid))
)
SELECT 'warning', format('materialized view %s holds one shard''s rows', oid::regclass),
       'A change refreshes it on each shard whose rows have changed.',
       'At other times, run its REFRESH through `shardctl sql --all`.', NULL
  FROM reader JOIN pg_class USING (oid) WHERE relkind = 'm' AND pg_has_role(relowner, 'USAGE')
UNION ALL
SELECT 'move', format('role %I may not refresh materialized view %s', current_user, oid::regclass),
       'It would keep the rows that have moved away, and lack those that have come.',
       format('As a superuser: ALTER MATERIALIZED VIEW %s OWNER TO %I;', oid::regclass,
              current_user), NULL
  FROM reader JOIN pg_class USING (oid) WHERE relkind = 'm' AND NOT pg_has_role(relowner, 'USAGE')
UNION ALL
SELECT DISTINCT 'warning',
       format('the subscribers of publication %I will see moved rows as DELETEs', pubname),
       'A move deletes them here, and inserts them on another shard.',
       'Publish on every shard and subscribe to all, or have the subscribers ignore the purge.',
       NULL
  FROM published WHERE role = 'sharded' AND pubdelete
