-- A value that tells this database from all others; no row on a standby.
SELECT ROW(pg_postmaster_start_time(), current_database()) WHERE NOT pg_is_in_recovery();
