-- What has become of the registered tables in the survey $1: each one's id, its name unless it is
-- gone, and its key column's name unless that is gone.
SELECT t.id, c.oid::regclass::text, a.attname
  FROM jsonb_to_recordset($1::jsonb -> 'tables') AS t(id int, oid oid, key_number int2)
  LEFT JOIN pg_class c ON c.oid = t.oid
  LEFT JOIN pg_attribute a ON a.attrelid = t.oid AND a.attnum = t.key_number AND NOT a.attisdropped
 WHERE t.oid IS NOT NULL
