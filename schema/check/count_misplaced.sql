-- Of "keys" (token, key): how many are among the tokens in "owned", how many are misplaced, and
-- one of those. The copies that a move has announced in shardring.strays are not misplaced.
SELECT count(*) FILTER (WHERE token <@ (TABLE owned)) AS owned,
       count(*) FILTER (WHERE misplaced) AS misplaced, min(key) FILTER (WHERE misplaced) AS example
  FROM keys,
       LATERAL (SELECT NOT token <@ (SELECT (TABLE owned) + coalesce(range_agg(tokens), '{}')
                                       FROM shardring.strays) AS misplaced) AS test
