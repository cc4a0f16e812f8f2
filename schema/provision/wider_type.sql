-- The clause that lets the sequence $1 reach the id $2; NULL if its type is wide enough.
SELECT CASE WHEN $2::int8 > 2147483647 AND seqtypid <> 'int8'::regtype THEN 'AS bigint'
            WHEN $2 > 32767 AND seqtypid = 'int2'::regtype THEN 'AS integer' END
  FROM pg_sequence WHERE seqrelid = $1::regclass;
