-- The materialized views, each after those that it reads, and how to refresh and compare their
-- rows. The columns are those of migrations/provision/views.c.
WITH RECURSIVE reads(reader, class, oid) AS (
    SELECT DISTINCT w.ev_class, d.refclassid, d.refobjid
      FROM pg_rewrite w JOIN pg_depend d ON (d.classid, d.objid) = (w.tableoid, w.oid)
     WHERE w.oid >= 16384 AND w.ev_type = '1' AND d.refobjid <> w.ev_class
),
reach(view, class, oid) AS (
    SELECT oid, tableoid, oid FROM pg_class
     WHERE relkind = 'm' AND (pg_has_role(relowner, 'USAGE')
                              OR relnamespace NOT IN (SELECT oid FROM provider_schema))
    UNION
    SELECT h.view, r.class, r.oid
      FROM reach h JOIN reads r ON h.class = 'pg_class'::regclass AND r.reader = h.oid
),
-- The server records no dependency on its own functions.
source(view, kind) AS (
    SELECT view,
           CASE WHEN f.provolatile <> 'i' THEN 'local'
                WHEN c.oid IS NULL THEN 'constant'
                WHEN c.relkind NOT IN ('v', 'm') OR c.oid < 16384
                THEN coalesce((SELECT min(role) FROM part WHERE oid = c.oid), 'local')
                WHEN EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid AND (
                                 ev_action::text ~ 'SQLVALUEFUNCTION|TABLESAMPLE' OR EXISTS (
                                     SELECT
                                       FROM regexp_matches(ev_action::text, ':funcid (\d+)', 'g') n
                                       JOIN pg_proc p ON p.oid = n[1]::oid
                                      WHERE p.provolatile = 'v' OR p.provolatile = 's' AND (
                                                p.pronargs = 0 OR p.proname = 'age'))))
                THEN 'local' ELSE 'constant' END
      FROM reach h
      LEFT JOIN pg_class c ON (c.tableoid, c.oid) = (h.class, h.oid)
      LEFT JOIN pg_proc f ON (f.tableoid, f.oid) = (h.class, h.oid)
),
-- A view reaches more than any that it reads.
view(oid, reached, kinds) AS (SELECT view, count(*), array_agg(kind) FROM source GROUP BY view),
sharded AS (SELECT oid, reached FROM hidden_query WHERE kind = 'materialized-view')
SELECT oid::regclass::text, relispopulated, s.oid IS NOT NULL,
       -- This form lets its readers go on.
       CASE WHEN pg_has_role(relowner, 'USAGE') THEN format(
           'REFRESH MATERIALIZED VIEW %s%s',
           CASE WHEN relispopulated AND has_database_privilege(relowner, current_database(), 'TEMP')
                     AND EXISTS (SELECT FROM pg_index
                                  WHERE indrelid = c.oid AND indisunique AND indisvalid
                                    AND indpred IS NULL AND indexprs IS NULL)
                THEN 'CONCURRENTLY ' END, oid::regclass) END,
       CASE WHEN relispopulated AND has_table_privilege(oid, 'SELECT') AND s.oid IS NULL
                 AND 'reference' = ANY (kinds) AND kinds <@ '{reference,constant}'
            THEN format('SELECT concat(count(*), %L, sum(hashtextextended(ROW(t.*)::text'
                        ' COLLATE "C", 0))) FROM %s t', ' ', oid::regclass) END
  FROM view JOIN pg_class c USING (oid) LEFT JOIN sharded s USING (oid)
 ORDER BY s.reached NULLS FIRST, view.reached, 1
