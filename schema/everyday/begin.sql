-- Starts a transaction on the database's own settings, as the user's SQL and values expect. It may
-- wait long for the other shards, and must not outlive an operator that died.
RESET ALL;
SET idle_in_transaction_session_timeout = 0;
SET client_connection_check_interval = 200;
COMMIT;
BEGIN
