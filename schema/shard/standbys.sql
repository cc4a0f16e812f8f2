-- The physical standbys, with how many bytes of WAL each has stored and replayed, and what to do if
-- one stays behind. Tools that only archive WAL replay none. A role without pg_read_all_stats sees
-- no positions, which the preflight refuses. A standby that is not connected can still be promoted,
-- and its slot tells of it.
--
-- This must call no WAL function: a server without such standbys, as on Aurora, may refuse them.
SELECT format('standby "%s"', r.application_name), pid, r.flush_lsn - '0/0', r.replay_lsn - '0/0',
       CASE WHEN r.state IS NULL
            THEN format('To see how far it is: GRANT pg_read_all_stats TO %I;', current_user)
            ELSE 'Mend that standby, or stop it.' END
  FROM pg_stat_replication r JOIN pg_stat_activity a USING (pid)
 WHERE a.datid IS NULL AND (r.state IS NULL OR r.replay_lsn IS NOT NULL)
UNION ALL
SELECT format('the standby of replication slot "%s"', slot_name), NULL, restart_lsn - '0/0', NULL,
       format('It is not connected. Start it or, if it will never be promoted: '
              'SELECT pg_drop_replication_slot(%L);', slot_name)
  FROM pg_replication_slots
 WHERE slot_type = 'physical' AND NOT active AND restart_lsn IS NOT NULL
 ORDER BY 2, 1;
