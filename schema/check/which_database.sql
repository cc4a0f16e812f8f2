-- A value that tells this database from all others.
SELECT pg_postmaster_start_time() || ' ' || current_database();
