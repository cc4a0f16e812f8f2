-- Records a partition of the move $1 on its target, with none of its rows copied.
INSERT INTO shardring.copies (move, relation, table_id, source_print, target_print,
                              next_block, end_block)
VALUES ($1, $2, $3, $4, $5, nullif($6::int8, -1), $7)
    ON CONFLICT (move, relation) DO UPDATE
   SET next_block = excluded.next_block, end_block = excluded.end_block, rows = 0;
