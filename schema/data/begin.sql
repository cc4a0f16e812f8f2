-- Follows RESET ALL, which gives a session the database's own settings, as the user's SQL and values
-- expect. Its transaction must be durable all the same.
SET client_encoding = 'UTF8';
SET synchronous_commit = on;
-- Or changed_schema.sql would count what earlier transactions wrote.
SELECT pg_catalog.pg_stat_force_next_flush()
