-- The database's own lc_monetary, and how it prints 7000.
SELECT reset_val, CASE WHEN set_config(name, reset_val, true) IS NOT NULL THEN 7000::money::text END
  FROM pg_settings WHERE name = 'lc_monetary'
