-- The statement that keeps new partitions from the sharded tables, if any can
-- have them. ATTACH is the one such change that a writer's lock lets through.
SELECT 'LOCK ' || string_agg('ONLY ' || p.oid::regclass, ', ') || ' IN SHARE UPDATE EXCLUSIVE MODE'
  FROM part p JOIN pg_class c ON c.oid = p.oid AND c.relkind = 'p'
 WHERE p.role = 'sharded'
