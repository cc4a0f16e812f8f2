-- Sets the sequences that store_contents.sql has noted in this transaction, if it ran.
SET LOCAL search_path = pg_catalog, pg_temp;
SELECT setval(key::oid, value::int8)
  FROM jsonb_each_text(nullif(current_setting('shardring.positions', true), '')::jsonb)
