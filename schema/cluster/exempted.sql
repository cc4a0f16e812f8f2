-- What ends this shard's exemptions, in order: each statement, its table or domain, and whether
-- it validates a constraint.
SELECT format('CALL shardring.set_exempt(%s, false)', c.oid),
       coalesce(nullif(c.conrelid, 0)::regclass::text, c.contypid::regtype::text),
       false AS validates
  FROM pg_depend d JOIN pg_constraint c ON (c.tableoid, c.oid) = (d.classid, d.objid)
 WHERE (d.refclassid, d.refobjid) = ('pg_proc'::regclass, 'shardring.is_exempt'::regproc)
   AND c.coninhcount = 0
UNION ALL
SELECT statement, host, true FROM shardring.validations
 ORDER BY validates
