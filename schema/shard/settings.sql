-- The settings of every operator session, whatever the server, database or role would give it.
-- The search path comes first, since the query itself depends on it.
SET search_path = pg_catalog, pg_temp;
SELECT set_config(name, value, false)
  FROM (VALUES
      -- What one server prints, another must read back as the same value.
      ('DateStyle', 'ISO, YMD'), ('IntervalStyle', 'postgres'), ('TimeZone', 'UTC'),
      ('extra_float_digits', '3'), ('bytea_output', 'hex'), ('lc_monetary', 'C'),
      ('client_encoding', 'UTF8'),
      ('standard_conforming_strings', 'on'), ('array_nulls', 'on'), ('xmloption', 'content'),
      ('quote_all_identifiers', 'off'), ('transform_null_equals', 'off'),
      -- A commit is durable, and no row is hidden.
      ('synchronous_commit', 'on'), ('row_security', 'off'),
      ('default_transaction_isolation', 'read committed'),
      -- The operator sets its own limits.
      ('statement_timeout', '0'), ('lock_timeout', '0'), ('transaction_timeout', '0'),
      ('idle_in_transaction_session_timeout', '0'), ('idle_session_timeout', '0'),
      -- The backend of an operator that died gives up its locks soon.
      ('client_connection_check_interval', '200'), ('tcp_keepalives_idle', '10'),
      ('tcp_keepalives_interval', '5'), ('tcp_keepalives_count', '3'),
      ('jit', 'off'), ('enable_tidscan', 'on')
  ) AS setting(name, value)
 WHERE current_setting(name, true) IS NOT NULL; -- not every version has them all
