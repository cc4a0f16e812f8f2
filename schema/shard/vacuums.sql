-- The table on which autovacuum runs one of the transactions $1, and statements that make it leave.
-- The server cancels a worker for which a lock has waited for deadlock_timeout, unless it works
-- against wraparound. No reader or writer waits behind SHARE UPDATE EXCLUSIVE.
--
-- A cancelled worker would go on to the next partition, so all of them are locked. LOCK refuses a
-- TOAST table and a materialized view, while RESET takes the same lock on them.
WITH vacuumed AS (
    SELECT c.oid, coalesce(pg_partition_root(c.oid), c.oid) AS root,
           c.oid <> l.relation OR c.relkind = 'm' AS needs_reset
      FROM pg_locks l JOIN pg_stat_activity a USING (pid)
      JOIN pg_class c ON l.relation IN (c.oid, c.reltoastrelid)
     WHERE l.virtualtransaction = ANY ($1::text[]) AND a.usesysid IS NULL
       AND l.mode = 'ShareUpdateExclusiveLock' AND c.relkind IN ('r', 'm')
)
SELECT min(v.oid::regclass::text),
       format('BEGIN; SET LOCAL lock_timeout = %s; %s; ROLLBACK',
              (SELECT setting::int8 + 1000 FROM pg_settings WHERE name = 'deadlock_timeout'),
              string_agg(format(CASE WHEN needs_reset THEN 'ALTER TABLE ONLY %s RESET (fillfactor)'
                                     ELSE 'LOCK ONLY %s IN SHARE UPDATE EXCLUSIVE MODE' END,
                                c.oid::regclass), '; ' ORDER BY c.oid <> v.oid))
  FROM vacuumed v,
       LATERAL (SELECT v.oid UNION SELECT relid FROM pg_partition_tree(root)) AS member(oid)
  JOIN pg_class c USING (oid)
 WHERE c.relkind IN ('r', 'm')
HAVING count(*) > 0
