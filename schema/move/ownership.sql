-- The token set that holds all of $1; '' if none holds any of it; NULL if it is divided.
SELECT CASE WHEN $1::int8multirange <@ shardring.settled() THEN 'settled'
            WHEN $1 <@ shardring.leaving() THEN 'leaving'
            WHEN $1 <@ shardring.arriving() THEN 'arriving'
            WHEN NOT $1 && (shardring.settled() + shardring.leaving() + shardring.arriving()) THEN ''
       END;
