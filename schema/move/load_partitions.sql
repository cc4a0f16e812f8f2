-- The partitions that the target has recorded for the move $1, and how far each has been copied.
SELECT relation, table_id, source_print, target_print, coalesce(next_block, -1), end_block
  FROM shardring.copies
 WHERE move = $1
 ORDER BY relation COLLATE "C";
