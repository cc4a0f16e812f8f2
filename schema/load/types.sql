-- The types of the columns of table $1, each followed by those of its members, as
-- migrations/load/columns.c lists them. A domain stands for its base type.
WITH RECURSIVE part(path, type, modifier) AS (
    SELECT ARRAY[attnum::int], atttypid, atttypmod
      FROM pg_attribute WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT p.path || i.step, i.type, i.modifier
      FROM part p JOIN pg_type t ON t.oid = p.type,
           LATERAL (SELECT '{}'::int[], t.typbasetype, greatest(p.modifier, t.typtypmod)
                     WHERE t.typtype = 'd'
                    UNION ALL
                    SELECT '{1}', t.typelem, p.modifier
                     WHERE t.typsubscript = 'array_subscript_handler'::regproc AND t.typtype <> 'd'
                    UNION ALL
                    SELECT '{1}', rngsubtype, -1 FROM pg_range
                     WHERE t.oid IN (rngtypid, rngmultitypid)
                    UNION ALL
                    SELECT ARRAY[attnum::int], atttypid, atttypmod FROM pg_attribute
                     WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped
                   ) AS i(step, type, modifier)
),
node AS (SELECT p.*, t.typtype FROM part p JOIN pg_type t ON t.oid = p.type AND t.typtype <> 'd')
SELECT CASE WHEN type = ANY ('{date,timestamp,timestamptz}'::regtype[]) THEN 'date'
            WHEN type = ANY ('{int2,int4,int8}'::regtype[]) THEN 'integer'
            WHEN type = ANY ('{numeric,float4,float8}'::regtype[]) THEN 'decimal'
            WHEN type = 'money'::regtype THEN 'money'
            WHEN members = 0 THEN 'other'
            WHEN typtype = 'c' THEN 'row'
            WHEN typtype IN ('r', 'm') THEN 'range'
            ELSE 'array' END,
       members,
       -- The scale is the modifier's last 11 bits, with a sign.
       CASE WHEN type = 'numeric'::regtype AND modifier > 0
            THEN (((modifier - 4) & 2047) # 1024) - 1024 ELSE 1000 END
  FROM node n, LATERAL (SELECT count(*) FROM node WHERE trim_array(path, 1) = n.path) AS m(members)
 ORDER BY path
