-- Lets this shard take the reference write after that of the shard which it copies.
UPDATE shardring.reference SET secret = $1, serial = $2, last_write = $3;
