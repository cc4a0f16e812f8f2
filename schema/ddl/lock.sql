-- A statement that takes a lock of the mode $2, as pg_locks spells it, on $1, if that is a table.
SELECT format('LOCK ONLY %s IN%s MODE;', oid::regclass,
              regexp_replace(replace($2, 'Lock', ''), '[A-Z]', ' \&', 'g'))
  FROM pg_class
 WHERE oid::regclass::text = $1 AND relkind IN ('r', 'p') AND oid >= 16384
   AND pg_has_role(relowner, 'USAGE')
