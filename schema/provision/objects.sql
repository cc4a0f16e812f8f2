-- The database's own objects, and which of them are tables that nobody has registered.
-- Those of extensions, the schemas that hold extensions, and shardring's own are left out.
WITH object(class, oid, namespace, name, unregistered) AS (
    SELECT tableoid, oid, relnamespace,
           format('%s %s', CASE relkind WHEN 'v' THEN 'view' WHEN 'm' THEN 'materialized view'
                                        WHEN 'S' THEN 'sequence' WHEN 'c' THEN 'type'
                                        ELSE 'table' END, oid::regclass),
           CASE WHEN relkind IN ('r', 'p') AND NOT relispartition
                     AND oid NOT IN (SELECT oid FROM part) THEN oid::regclass END
      FROM pg_class WHERE relkind IN ('r', 'p', 'f', 'v', 'm', 'S', 'c')
    UNION ALL
    SELECT tableoid, oid, pronamespace, format('function %s', oid::regprocedure), NULL
      FROM pg_proc WHERE oid >= 16384
    UNION ALL
    SELECT tableoid, oid, typnamespace, format('type %s', oid::regtype), NULL
      FROM pg_type WHERE typtype IN ('d', 'e', 'r')
    UNION ALL
    SELECT tableoid, oid, oid, format('schema %I', nspname), NULL
      FROM pg_namespace
     WHERE nspname <> 'public' AND oid NOT IN (SELECT extnamespace FROM pg_extension)
)
SELECT o.name COLLATE "C" AS name, o.unregistered
  FROM object o JOIN pg_namespace n ON n.oid = o.namespace
 WHERE n.nspname !~ '^(pg_|information_schema$|shardring$)'
   AND NOT EXISTS (SELECT FROM pg_depend d
                    WHERE (d.classid, d.objid) = (o.class, o.oid)
                      AND (d.deptype = 'e'
                           OR (d.deptype = 'i' AND d.classid = 'pg_proc'::regclass)))
 ORDER BY name
