-- What each materialized view is, as migrations/provision/views.c compares it. $2 says whether to
-- print the queries, which takes locks. The database need not be a shard yet.
SELECT c.oid::regclass::text,
       -- A dump and a restore regroup casts, and may rename a query's columns.
       CASE WHEN $2 THEN regexp_replace(
                pg_get_viewdef(c.oid, true),
                '::(character varying|text)(\[\])?| AS ("[^"]*"|\w+)|["\s]', '', 'g') END,
       concat(ARRAY(SELECT format('%s %s', attname, format_type(atttypid, atttypmod))
                      FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum),
              ARRAY(SELECT DISTINCT refobjid::regclass::text COLLATE "C" FROM pg_depend
                     WHERE (classid, objid, refclassid) = (w.tableoid, w.oid, c.tableoid)
                       AND refobjid <> c.oid ORDER BY 1))
  FROM pg_class c JOIN pg_rewrite w ON w.ev_class = c.oid
 WHERE relkind = 'm' AND (pg_has_role(relowner, 'USAGE')
                          OR relnamespace NOT IN (SELECT oid FROM provider_schema))
 ORDER BY 1
