-- The receipt $2 of the move $1, whose cutover had to be repeated.
INSERT INTO shardring.receipts (move, receipt, diverged) VALUES ($1, $2, true);
