-- Every sequence that gives ids: its name, increment, MINVALUE, MAXVALUE and START; the greatest
-- value that all the columns that hold its ids can take, or NULL if none is known, as with
-- Hibernate; whether something computes on its ids; and whether a CHECK, a domain or a generated
-- column reads them. It follows id_uses.sql.
--
-- One with CYCLE is meant to repeat its values, unless a unique index says otherwise: one on that
-- column alone, or any if the sequence is too long to be a counter.
SELECT s.seqrelid::regclass::text COLLATE "C" AS name, s.seqincrement, s.seqmin, s.seqmax,
       s.seqstart,
       min(CASE WHEN c.how = 'computed' THEN NULL
                WHEN c.base = 'int2'::regtype THEN 32767
                WHEN c.base = 'int4'::regtype THEN 2147483647
                WHEN c.base = 'float4'::regtype THEN 16777216
                WHEN c.base = 'int8'::regtype OR c.base = 'numeric'::regtype AND c.modifier < 0
                THEN 9223372036854775807
                WHEN c.base = 'numeric'::regtype
                THEN 10::numeric ^ least(18, (c.modifier - 4 >> 16) - (c.modifier - 4 & 1023)) - 1
                -- A minus sign takes one of the characters.
                WHEN c.base IN ('varchar'::regtype, 'bpchar'::regtype)
                     AND c.modifier - 4 - (s.seqmin < 0)::int BETWEEN 0 AND 15
                THEN 10::numeric ^ (c.modifier - 4 - (s.seqmin < 0)::int) - 1
           END)::int8 AS ceiling,
       s.seqrelid IN (SELECT sequence FROM computing) AS is_computed,
       s.seqrelid IN (SELECT sequence FROM generating)
           OR bool_or(c.is_domain OR (c.relation, ARRAY[c.number]) IN (
                          SELECT conrelid, conkey FROM pg_constraint WHERE contype = 'c'))
           AS is_read
  FROM sequence s LEFT JOIN id_column c ON c.sequence = s.seqrelid
  LEFT JOIN pg_index i ON i.indrelid = c.relation AND i.indisunique
                      AND c.number = ANY ((i.indkey::int2[])[:i.indnkeyatts - 1])
 GROUP BY s.seqrelid, s.seqincrement, s.seqmin, s.seqmax, s.seqstart, s.seqcycle
HAVING NOT s.seqcycle OR min(i.indnkeyatts) = 1
       OR min(i.indnkeyatts) > 1 AND s.seqmax::numeric - s.seqmin > 32767
 ORDER BY name
