-- Half of deadlock_timeout, in milliseconds.
SELECT setting::int8 / 2 FROM pg_settings WHERE name = 'deadlock_timeout';
