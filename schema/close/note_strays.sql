-- Notes that a shard that was behind may hold rows of the tokens $1.
INSERT INTO shardring.strays VALUES ('behind', $1) ON CONFLICT DO NOTHING;
