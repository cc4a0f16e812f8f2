-- The accepted differences name only what the system catalog shows to every role.

CALL shardring.seal('shardring.accepted', 'PUBLIC');
