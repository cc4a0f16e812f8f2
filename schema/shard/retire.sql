-- Drops the functions that only older ones call. A statement that began before an upgrade goes on
-- with the older ones, so this runs when such statements have ended.
DROP FUNCTION IF EXISTS shardring.confine(text, oid[], int8multirange),
    shardring.shadow(text, text, int8multirange), shardring.probe(text, oid[]),
    shardring.leaks(text, oid[]), shardring.calls_owns(text);
