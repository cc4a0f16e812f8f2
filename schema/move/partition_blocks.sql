-- The sizes in blocks of the partitions $1, in that order.
SELECT pg_relation_size((partition ->> 'name')::regclass) / current_setting('block_size')::int8
  FROM json_array_elements($1) WITH ORDINALITY AS p(partition, position)
 ORDER BY position;
