-- Whether another operator has resumed, aborted or followed the change whose entry is $1.
SELECT EXISTS (
    SELECT FROM shardring.journal c, (SELECT $1::jsonb) AS ours(entry)
     WHERE c.id > (ours.entry ->> 'id')::int8
        OR c.id = (ours.entry ->> 'id')::int8
           AND CASE ours.entry ->> 'state'
               WHEN 'running' THEN c.entry ->> 'state' <> 'running'
                                OR c.entry -> 'tenure' IS DISTINCT FROM ours.entry -> 'tenure'
               ELSE c.plan IS NULL END);
