-- What only the gateway's owner can see of it. The columns are those of
-- migrations/gateway/inspection.h.
SELECT cluster, survey, shardring.can_hash(),
       (SELECT unnest(made) EXCEPT SELECT object FROM shardring.objects() ORDER BY 1 LIMIT 1),
       to_json(ARRAY(SELECT json_build_object('name', reader, 'has_password', has_password)
                       FROM shardring.readers()))
  FROM shardring.built
