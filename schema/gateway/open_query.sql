-- Before a query of `sql --all`. Fails if the gateway is out of date, or lacks one of the relations
-- $1, so that no name can lead to another relation than on a shard. Gives the gateway's cluster.
SELECT shardring.pinned_ring() ->> 'cluster', shardring.expected_tokens(),
       (SELECT shardring.refuse_stale(format('It lacks %s.', name))
          FROM unnest($1::text[]) AS name WHERE to_regclass(name) IS NULL LIMIT 1)
