-- Records on its target the move $1, with its fence $2, the suffix $3 of its logs, and the times
-- $4 and $5 at which the source's and the target's servers started.
INSERT INTO shardring.arrivals VALUES ($1, $2, $3, $4, $5)
    ON CONFLICT (move) DO UPDATE
   SET fence = $2, mark = $3, source_started = $4, target_started = $5, source_timeline = NULL;
