-- Updates a change's entry $1 for `status`. Nothing depends on it, so it need not wait for a disk.
UPDATE shardring.changes SET entry = $1
 WHERE id = ($1::jsonb ->> 'id')::int8 AND set_config('synchronous_commit', 'off', true) = 'off';
