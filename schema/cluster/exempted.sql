-- What ends this shard's exemptions, in order: each statement, its table or domain, and whether
-- it validates a constraint. LIKE copies an exemption, perhaps to a table that is not ours to alter.
SELECT format('CALL shardring.set_exempt(%s, false)', c.oid),
       coalesce(t.oid::regclass::text, y.oid::regtype::text), false AS validates
  FROM pg_depend d JOIN pg_constraint c ON (c.tableoid, c.oid) = (d.classid, d.objid)
  LEFT JOIN pg_class t ON t.oid = c.conrelid AND t.relpersistence <> 't'
  LEFT JOIN pg_type y ON y.oid = c.contypid
 WHERE (d.refclassid, d.refobjid) = ('pg_proc'::regclass, 'shardring.is_exempt'::regproc)
   AND c.coninhcount = 0 AND pg_has_role(coalesce(t.relowner, y.typowner), 'USAGE')
UNION ALL
SELECT statement, host, true FROM shardring.validations
 ORDER BY validates
