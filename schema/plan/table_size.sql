-- The blocks of the table $1 and its partitions, and their bytes with the indexes.
SELECT sum(pg_relation_size(relid)) / current_setting('block_size')::int,
       sum(pg_total_relation_size(relid))
  FROM (SELECT relid FROM pg_partition_tree($1) UNION SELECT $1::regclass) AS parts;
