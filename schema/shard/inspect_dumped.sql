-- The users' objects that depend on the shardring schema, less the guards. Each has the statement
-- that makes it use whichever schema has that name, or NULL if there is none.
WITH RECURSIVE ours(class, oid) AS (
    SELECT classid, objid FROM pg_depend
     WHERE refclassid = 'pg_namespace'::regclass AND refobjid = 'shardring'::regnamespace
    UNION
    SELECT d.classid, d.objid
      FROM ours JOIN pg_depend d ON (d.refclassid, d.refobjid) = (class, oid)
     WHERE d.deptype IN ('a', 'i')
),
dependent(class, id) AS (
    SELECT d.classid, d.objid
      FROM ours JOIN pg_depend d ON (d.refclassid, d.refobjid) = (class, oid)
    EXCEPT SELECT * FROM ours
    EXCEPT SELECT tableoid, oid FROM pg_trigger WHERE tgname LIKE 'shardring\_%'
)
SELECT pg_describe_object(class, id, 0), CASE class
       WHEN 'pg_rewrite'::regclass THEN (
           SELECT format('CREATE OR REPLACE VIEW %s %s AS %s', c.oid::regclass,
                         'WITH (' || array_to_string(c.reloptions, ', ') || ')',
                         pg_get_viewdef(c.oid))
             FROM pg_rewrite w JOIN pg_class c ON c.oid = w.ev_class
            WHERE w.oid = id AND w.ev_type = '1' AND c.relkind = 'v')
       WHEN 'pg_proc'::regclass THEN (
           SELECT pg_get_functiondef(oid) FROM pg_proc WHERE oid = id AND prosqlbody IS NOT NULL)
       WHEN 'pg_policy'::regclass THEN (
           SELECT format('ALTER POLICY %I ON %s %s %s', polname, polrelid::regclass,
                         'USING (' || pg_get_expr(polqual, polrelid) || ')',
                         'WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')')
             FROM pg_policy WHERE oid = id)
       WHEN 'pg_class'::regclass THEN (
           SELECT format('DROP INDEX %s; %s', oid::regclass, pg_get_indexdef(oid))
             FROM pg_class WHERE oid = id AND relkind = 'i' AND NOT relispartition)
       END
  FROM dependent
 ORDER BY 1
