-- Records the partitions $2 of the move $1 on its target, with none of their rows copied.
INSERT INTO shardring.copies (move, relation, table_id, source_print, target_print,
                              next_block, end_block)
SELECT $1, name, table_id, source, target, nullif(next_block, -1), end_block
  FROM json_to_recordset($2)
       AS p(name text, table_id int, source text, target text, next_block int8, end_block int8)
    ON CONFLICT (move, relation) DO UPDATE
   SET next_block = excluded.next_block, end_block = excluded.end_block;
