-- Makes a new fence for the move $1. Returns it, and the suffix of the move's logs if it has any.
WITH new AS MATERIALIZED (SELECT gen_random_uuid()::text AS fence),
     raised AS (UPDATE shardring.arrivals SET fence = (SELECT fence FROM new)
                 WHERE move = $1 RETURNING mark)
SELECT fence, (SELECT mark FROM raised) FROM new;
