-- Format 2: where the cluster's gateway is. If the shards differ, the highest serial counts.
CREATE TABLE shardring.gateway (
    serial  int8 PRIMARY KEY,
    address text, -- with no user and no password; NULL once the gateway is dropped
    owner   text  -- the role there that has made it
);

-- Some functions that postgres_fdw sends to a shard depend on settings, though they are marked as
-- immutable: age() and jsonb_object_agg(). So each statement brings the reader's, as NAME=VALUE. It
-- can bring only constants, and reading a constant of this type is what makes the setting.
CREATE DOMAIN shardring.readers_setting AS text
    CHECK (set_config(split_part(VALUE, '=', 1), substr(VALUE, strpos(VALUE, '=') + 1), true)
           <> '');
