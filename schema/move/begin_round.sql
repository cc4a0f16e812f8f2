-- Takes a round's snapshot, and gives the oldest transaction that it does not see.
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT pg_snapshot_xmin(pg_current_snapshot());
