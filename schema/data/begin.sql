-- Gives a session the database's own settings, as the user's SQL and values expect. Its transaction
-- may wait long for the other shards, must not outlive an operator that died, and must be durable.
RESET ALL;
SET idle_in_transaction_session_timeout = 0;
SET client_connection_check_interval = 200;
SET client_encoding = 'UTF8';
SET synchronous_commit = on;
-- Or changed_schema.sql would count what earlier transactions wrote.
SELECT pg_catalog.pg_stat_force_next_flush()
