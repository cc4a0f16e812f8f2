-- The columns of table $1, as migrations/load/load.c lists them.
WITH RECURSIVE part(attnum, type, modifier, nested, in_row, not_null) AS (
    SELECT attnum, atttypid, atttypmod, false, false, attnotnull
      FROM pg_attribute WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped
    UNION
    SELECT p.attnum, i.type, greatest(p.modifier, t.typtypmod), p.nested OR t.typtype <> 'd',
           p.in_row OR t.typtype = 'c', t.typnotnull AND NOT p.nested
      FROM part p JOIN pg_type t ON t.oid = p.type,
           LATERAL (SELECT t.typbasetype WHERE t.typtype = 'd'
                    UNION ALL SELECT t.typelem WHERE t.typsubscript = 'array_subscript_handler'::regproc
                                                 AND t.typtype <> 'd'
                    UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
                    UNION ALL SELECT atttypid FROM pg_attribute
                               WHERE attrelid = t.typrelid AND attnum > 0) AS i(type)
), content AS (
    SELECT attnum, bool_or(not_null) AS not_null, bool_or(nested) AS nested,
           max(CASE WHEN type = ANY ('{date,timestamp,timestamptz}'::regtype[])
                    THEN CASE WHEN in_row THEN 'row' ELSE 'date' END
                    WHEN in_row THEN NULL
                    WHEN type = ANY ('{int2,int4,int8}'::regtype[]) THEN 'integer'
                    WHEN type = ANY ('{numeric,float4,float8}'::regtype[]) THEN 'decimal'
                    WHEN type = 'money'::regtype THEN 'money' END) AS name,
           -- The scale is the modifier's last 11 bits, with a sign.
           min((((modifier - 4) & 2047) # 1024) - 1024)
               FILTER (WHERE type = 'numeric'::regtype AND modifier > 0) AS decimals
      FROM part GROUP BY attnum
)
SELECT a.attname, quote_ident(a.attname), a.attgenerated <> '',
       a.attidentity <> '' OR coalesce(pg_get_expr(d.adbin, d.adrelid) LIKE 'nextval(%', false),
       c.relname, k.not_null,
       t.typcategory IN ('B', 'D', 'I', 'N', 'R', 'T') OR 'uuid'::regtype IN (t.oid, t.typbasetype),
       coalesce(k.name, 'other'), k.nested, coalesce(k.decimals, 1000)
  FROM pg_class c
  JOIN pg_attribute a ON a.attrelid = c.oid
  JOIN pg_type t ON t.oid = a.atttypid
  JOIN content k USING (attnum)
  LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (c.oid, a.attnum)
 WHERE c.oid = $1::regclass
 ORDER BY a.attnum
