-- The transactions that are open in this database, autovacuum's aside.
--
-- Every transaction locks its own virtual id, and anyone may see that. In pg_stat_activity, other
-- roles' xact_start and backend_type are NULL, so a wait built on them would end at once.
SELECT ARRAY(SELECT l.virtualxid
               FROM pg_locks l JOIN pg_stat_activity a USING (pid)
              WHERE l.locktype = 'virtualxid' AND l.mode = 'ExclusiveLock' AND l.granted
                AND a.datname = current_database() AND a.usesysid IS NOT NULL
                AND a.pid <> pg_backend_pid());
