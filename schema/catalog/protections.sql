-- What this host asks of its connections, such as sslmode. The shards' maps never replace it.
CREATE TABLE IF NOT EXISTS protections (
    shard    TEXT PRIMARY KEY, -- or '*', for every shard that has no row
    keywords TEXT NOT NULL     -- libpq's
);
