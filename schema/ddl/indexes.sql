-- A shard's record before an index is built: the tables and the indexes that it has.
SELECT jsonb_build_object('known', jsonb_agg(oid::int8))
  FROM pg_class WHERE relkind IN ('r', 'm', 'i') AND oid >= 16384
