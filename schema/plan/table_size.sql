-- For each table in the JSON array $1: the blocks of it and its partitions, and their bytes with
-- the indexes.
SELECT size.*
  FROM json_array_elements_text($1) WITH ORDINALITY AS t(name, position),
       LATERAL (SELECT sum(pg_relation_size(relid)) / current_setting('block_size')::int,
                       sum(pg_total_relation_size(relid))
                  FROM (SELECT relid FROM pg_partition_tree(name::regclass)
                        UNION SELECT name::regclass) AS parts) AS size
 ORDER BY position;
