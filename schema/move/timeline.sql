-- The server's timeline, which a promotion changes and a restart does not. Until the checkpoint
-- that follows a promotion, only the first of these has it. Aurora refuses the WAL functions.
SELECT greatest((pg_control_recovery()).min_recovery_end_timeline,
                (pg_control_checkpoint()).timeline_id);
