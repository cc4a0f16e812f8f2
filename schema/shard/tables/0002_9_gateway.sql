-- Format 2: where the cluster's gateway is. Of all shards' rows, that with the highest serial holds.
CREATE TABLE shardring.gateway (
    serial  int8 PRIMARY KEY,
    address text, -- with no user and no password; NULL once the gateway is dropped
    owner   text  -- the role there that has made it
);
