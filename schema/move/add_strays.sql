-- Notes that this shard may hold rows of the move $1, with the tokens $2, that it does not serve.
INSERT INTO shardring.strays VALUES ($1, $2) ON CONFLICT DO NOTHING;
