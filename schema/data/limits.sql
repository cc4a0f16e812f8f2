-- For a session that has the database's own settings. Its work may take long, and may wait long for
-- the other shards, but must not outlive an operator that died.
SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET idle_session_timeout = 0;
SET client_connection_check_interval = 200;
SELECT pg_catalog.set_config('transaction_timeout', '0', false)
 WHERE pg_catalog.current_setting('transaction_timeout', true) IS NOT NULL; -- from 17 on
