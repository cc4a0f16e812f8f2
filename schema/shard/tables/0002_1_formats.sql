-- What this shard has of the schema. shardring.cluster.format is another number: that of the
-- contract with routers. These are constants, so that a dump of the schema alone keeps them true.

-- The number of the last step that has run.
CREATE FUNCTION shardring.schema_format() RETURNS integer
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS 'BEGIN RETURN ''2''::integer; END';

-- The release whose function files ran last, such as {0,2,0}, and the fingerprint of those files.
CREATE FUNCTION shardring.functions_release() RETURNS integer[]
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS 'BEGIN RETURN ''{}''::integer[]; END';
CREATE FUNCTION shardring.functions_fingerprint() RETURNS text
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS 'BEGIN RETURN ''''::text; END';
