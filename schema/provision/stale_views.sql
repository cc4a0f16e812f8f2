-- The materialized views to refresh, each after those that it reads: its name, and the statement.
-- Those in $2 have rows on another shard, and so need some here. One that has rows is refreshed if
-- it may read a sharded table, and with $3 in any case.
WITH RECURSIVE reads(reader, class, oid) AS (
    SELECT DISTINCT w.ev_class, d.refclassid, d.refobjid
      FROM pg_rewrite w JOIN pg_depend d ON (d.classid, d.objid) = (w.tableoid, w.oid)
     WHERE w.oid >= 16384 AND w.ev_type = '1' AND d.refobjid <> w.ev_class
),
reach(view, class, oid) AS (
    SELECT oid, tableoid, oid FROM pg_class
     WHERE relkind = 'm' AND pg_has_role(relowner, 'USAGE')
    UNION
    SELECT h.view, r.class, r.oid
      FROM reach h JOIN reads r ON h.class = 'pg_class'::regclass AND r.reader = h.oid
),
view AS (
    -- A view reaches more than any that it reads. Nothing says what a function reads.
    SELECT view AS oid, count(*) AS reached,
           bool_or(CASE class WHEN 'pg_class'::regclass
                              THEN oid IN (SELECT oid FROM part WHERE role = 'sharded')
                              WHEN 'pg_proc'::regclass
                              THEN (SELECT provolatile <> 'i' FROM pg_proc p WHERE p.oid = h.oid)
                   END) AS is_stale
      FROM reach h GROUP BY view
)
SELECT oid::regclass::text,
       -- This form lets its readers go on.
       format('REFRESH MATERIALIZED VIEW %s%s',
              CASE WHEN relispopulated
                        AND has_database_privilege(relowner, current_database(), 'TEMP')
                        AND EXISTS (SELECT FROM pg_index
                                     WHERE indrelid = c.oid AND indisunique AND indisvalid
                                       AND indpred IS NULL AND indexprs IS NULL)
                   THEN 'CONCURRENTLY ' END, oid::regclass)
  FROM view JOIN pg_class c USING (oid)
 WHERE CASE WHEN relispopulated THEN is_stale OR $3 ELSE oid::regclass::text = ANY ($2::text[]) END
 ORDER BY reached, 1
