-- The differences that this shard knows to be accepted, as a JSON array.
SELECT json_agg(a ORDER BY object COLLATE "C") FROM shardring.accepted a
