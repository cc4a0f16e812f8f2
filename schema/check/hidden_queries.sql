-- The objects that may run a query on a sharded table which no statement shows, with the tables.
--
-- The server records what most objects use. For a function's text its words decide, as in
-- shardring.reach(). An INSERT needs no other row, and the guard checks it.
WITH RECURSIVE
dependency AS NOT MATERIALIZED (
    SELECT * FROM pg_depend
     WHERE refclassid IN ('pg_class'::regclass, 'pg_proc'::regclass, 'pg_operator'::regclass)
       AND refobjid >= 16384
),
-- The functions and operators that each object calls.
call AS MATERIALIZED (
    SELECT classid, objid, refclassid, refobjid FROM dependency
     WHERE refclassid <> 'pg_class'::regclass
       AND refobjid NOT IN (SELECT oid FROM pg_proc WHERE pronamespace = 'shardring'::regnamespace)
),
-- Each object, with each thing that it uses itself. A partition's copies count as the parent's.
start(kind, oid, object, class, used) AS (
    SELECT 'materialized-view', oid, oid::regclass::text, tableoid, oid
      FROM pg_class WHERE relkind = 'm'
    UNION ALL
    SELECT 'hidden-query', o.oid, o.object, refclassid, refobjid
      FROM call, LATERAL (
           SELECT oid, tgrelid, format('trigger %I on %s', tgname, tgrelid::regclass)
             FROM pg_trigger WHERE (tableoid, oid) = (classid, objid) AND tgparentid = 0
           UNION ALL
           SELECT oid, conrelid, format('check %I on %s', conname, conrelid::regclass)
             FROM pg_constraint WHERE (tableoid, oid) = (classid, objid) AND conislocal
           UNION ALL
           SELECT indexrelid, indrelid, format('index %s', indexrelid::regclass)
             FROM pg_index JOIN pg_class c ON c.oid = indexrelid
            WHERE (c.tableoid, c.oid) = (classid, objid) AND NOT relispartition
           UNION ALL
           SELECT d.oid, adrelid,
                  format('default of %s.%I', shardring.root_of(adrelid)::regclass, attname)
             FROM pg_attrdef d JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
            WHERE (d.tableoid, d.oid) = (classid, objid)) AS o(oid, relation, object)
     WHERE relation IN (SELECT oid FROM part)
    UNION ALL
    -- A policy depends on its own table anyway, so only its tree shows a query on that.
    SELECT 'hidden-query', y.oid, format('policy %I on %s', polname, polrelid::regclass), used.*
      FROM pg_policy y, LATERAL (
           SELECT refclassid, refobjid FROM call WHERE (classid, objid) = (y.tableoid, y.oid)
           UNION ALL
           SELECT 'pg_class'::regclass,
                  shardring.oids_in(concat(polqual, polwithcheck), 'relid')) AS used
     WHERE polrelid IN (SELECT oid FROM part)
    UNION ALL
    SELECT 'hidden-query', oid, format('rule %I on %s', rulename, ev_class::regclass), tableoid, oid
      FROM pg_rewrite WHERE ev_class IN (SELECT oid FROM part)
    UNION ALL
    -- These can run in any statement, though it does not name them.
    SELECT 'hidden-query', objid,
           (SELECT concat(type, ' ', identity) FROM pg_identify_object(classid, objid, 0)),
           refclassid, refobjid
      FROM call
     WHERE (classid = ANY ('{pg_cast,pg_operator,pg_amproc,pg_type}'::regclass[])
            OR (classid, objid) IN (SELECT tableoid, oid FROM pg_constraint WHERE contypid <> 0))
       AND (refclassid, refobjid) NOT IN (SELECT classid, objid FROM pg_depend WHERE deptype = 'e')
),
-- Class 0 stands for a query that cannot be known.
reached(start, class, oid) AS (
    SELECT used, class, used FROM start
    UNION
    SELECT r.start, next.* FROM reached r, LATERAL (
        SELECT refclassid, refobjid FROM call
         WHERE (classid, objid) = (r.class, r.oid) AND classid = 'pg_operator'::regclass
        UNION ALL
        SELECT refclassid, refobjid
          FROM pg_rewrite w JOIN dependency ON (classid, objid) = (w.tableoid, w.oid)
         WHERE r.class = 'pg_class'::regclass AND (ev_class, ev_type) = (r.oid, '1')
        UNION ALL
        SELECT CASE WHEN code IS NULL THEN 0 WHEN relation IS NULL THEN 'pg_proc'::regclass::oid
                    ELSE 'pg_class'::regclass::oid END, coalesce(relation, routine)
          FROM (SELECT -- routine_code() drops "NEW.", so a column would pass for a table.
                       CASE WHEN shardring.routine_code(f.oid) IS NULL THEN NULL
                            WHEN prorettype = 'trigger'::regtype AND lanname = 'plpgsql'
                            THEN shardring.code_of(prosrc) ELSE shardring.routine_code(f.oid) END
                  FROM pg_proc f JOIN pg_language l ON l.oid = prolang
                 WHERE (f.tableoid, f.oid) = (r.class, r.oid)
                   AND pronamespace <> 'shardring'::regnamespace
                   -- An extension knows no table of the user's, but may run a query that it gets.
                   AND CASE WHEN lanname IN ('c', 'internal')
                            THEN f.oid IN (SELECT routine
                                             FROM shardring.named_in(quote_ident(proname) || '('))
                            ELSE NOT EXISTS (SELECT FROM pg_depend
                                              WHERE (classid, objid, deptype)
                                                    = (f.tableoid, f.oid, 'e')) END
                UNION ALL
                SELECT regexp_replace(shardring.code_of(pg_get_ruledef(r.oid)),
                                      format($$\mTO %1$s\.%1$s$$, shardring.name_pattern()), '')
                 WHERE r.class = 'pg_rewrite'::regclass
                OFFSET 0) AS body(code)
          LEFT JOIN shardring.named_in(regexp_replace(
               code, format($$\m(insert\s+into\s%2$s)\s*%1$s(\s*\.\s*%1$s)*$$
                            || $$(\s*\(\s*%1$s(\s*,\s*%1$s)*\s*\))?$$ -- an INSERT's columns
                            || $$|%1$s(\s*\.\s*%1$s)*\s*%%\s*(row)?type\M$$,
                            shardring.name_pattern(),
                            CASE WHEN coalesce(to_regnamespace('new'), to_regnamespace('old'))
                                      IS NULL THEN '|new\.|old\.' END), ' ', 'gi')) ON true
    ) AS next
),
found(start, what) AS (
    SELECT start, coalesce(p.root::regclass::text, 'any table') COLLATE "C"
      FROM reached r LEFT JOIN part p ON (r.class, r.oid) = ('pg_class'::regclass, p.oid)
     WHERE r.class = 0 OR p.role = 'sharded'
),
-- Functions' texts are alike on every shard. Trees are not, but a rename leaves them as they are.
code(start, reached, texts, trees) AS (
    SELECT start, count(*), sum(hashtext(nullif(regexp_replace(prosrc, '\s+', ' ', 'g'), ''))),
           sum(hashtext(concat(prosqlbody, ev_action)))
      FROM reached r
      LEFT JOIN pg_proc f ON (f.tableoid, f.oid) = (r.class, r.oid)
      LEFT JOIN pg_rewrite w ON (w.tableoid, w.oid) = (r.class, r.oid)
                             OR (ev_class, ev_type) = (r.oid, '1')
     WHERE start IN (SELECT start FROM found)
     GROUP BY start
)
SELECT kind, min(s.oid) AS oid, object, string_agg(DISTINCT what, ', ' ORDER BY what) AS tables,
       max(reached) AS reached, -- how many things it uses, however indirectly
       to_hex(hashint8(sum(DISTINCT texts)::int8)) AS texts,
       hashtext(concat_ws(' ', sum(DISTINCT texts), sum(DISTINCT trees),
                          min(concat(polqual, polwithcheck)))) AS code
  FROM start s JOIN found ON found.start = used JOIN code ON code.start = used
  LEFT JOIN pg_policy y ON y.oid = s.oid
 GROUP BY kind, object
