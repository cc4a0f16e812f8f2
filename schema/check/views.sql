-- Materialized views over sharded tables that a move could not refresh.
WITH RECURSIVE reader(oid) AS (
    SELECT oid FROM part WHERE role = 'sharded'
    UNION
    SELECT w.ev_class
      FROM reader r
      JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = r.oid
      JOIN pg_rewrite w ON d.classid = 'pg_rewrite'::regclass AND w.oid = d.objid
)
SELECT 'move', format('role %I may not refresh materialized view %s', current_user, oid::regclass),
       'It would keep the rows that have moved away, and lack those that have come.',
       format('As a superuser: ALTER MATERIALIZED VIEW %s OWNER TO %I;', oid::regclass,
              current_user), NULL
  FROM reader JOIN pg_class USING (oid) WHERE relkind = 'm' AND NOT pg_has_role(relowner, 'USAGE')
