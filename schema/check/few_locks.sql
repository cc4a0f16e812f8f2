-- Whether this transaction takes less than a quarter of the server's lock table.
SET LOCAL search_path = pg_catalog, pg_temp;
SELECT 4 * count(*) < current_setting('max_locks_per_transaction')::int8
                      * current_setting('max_connections')::int8
  FROM pg_locks WHERE pid = pg_backend_pid()
