-- Every sequence that gives ids: its name, increment, MINVALUE, MAXVALUE and START, and the
-- greatest value that all the columns that hold its ids can take. Those are found through
-- ownership, defaults and foreign keys; if there are none, as with Hibernate, the last is NULL.
--
-- One with CYCLE is meant to repeat its values, unless a unique index says otherwise: one on that
-- column alone, or any if the sequence is too long to be a counter.
WITH RECURSIVE holder(sequence, relation, number) AS (
    SELECT objid, refobjid, refobjsubid FROM pg_depend
     WHERE classid = 'pg_class'::regclass AND refclassid = 'pg_class'::regclass AND refobjsubid > 0
       AND objid IN (SELECT seqrelid FROM pg_sequence)
    UNION
    SELECT d.refobjid, a.adrelid, a.adnum
      FROM pg_depend d JOIN pg_attrdef a ON a.oid = d.objid AND d.classid = 'pg_attrdef'::regclass
     WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid IN (SELECT seqrelid FROM pg_sequence)
    UNION
    SELECT h.sequence, c.conrelid, c.conkey[array_position(c.confkey, h.number::int2)]
      FROM holder h JOIN pg_constraint c ON c.contype = 'f' AND c.confrelid = h.relation
                                        AND h.number = ANY (c.confkey)
),
use AS (
    SELECT h.sequence,
           min(CASE coalesce(b.base, a.atttypid)
                    WHEN 'int2'::regtype THEN 32767
                    WHEN 'int4'::regtype THEN 2147483647
                    WHEN 'int8'::regtype THEN 9223372036854775807
                    WHEN 'numeric'::regtype THEN
                        CASE WHEN a.atttypmod < 0 THEN 9223372036854775807
                             ELSE 10::numeric ^ least(18, (a.atttypmod - 4 >> 16)
                                                          - (a.atttypmod - 4 & 1023)) - 1 END
               END)::int8 AS ceiling,
           min(i.indnkeyatts) AS unique_among
      FROM holder h JOIN pg_attribute a ON (a.attrelid, a.attnum) = (h.relation, h.number)
      LEFT JOIN domain_base b ON b.oid = a.atttypid
      LEFT JOIN pg_index i ON i.indrelid = h.relation AND i.indisunique
                          AND a.attnum = ANY ((i.indkey::int2[])[:i.indnkeyatts - 1])
     GROUP BY h.sequence
)
SELECT s.seqrelid::regclass::text COLLATE "C" AS name, s.seqincrement, s.seqmin, s.seqmax,
       s.seqstart, u.ceiling
  FROM pg_sequence s JOIN pg_class c ON c.oid = s.seqrelid
  LEFT JOIN use u ON u.sequence = s.seqrelid
 WHERE c.relpersistence <> 't' AND pg_has_role(c.relowner, 'USAGE')
   AND (NOT s.seqcycle OR u.unique_among = 1
        OR u.unique_among > 1 AND s.seqmax::numeric - s.seqmin > 32767)
   AND c.relnamespace NOT IN (SELECT oid FROM provider_schema)
   AND NOT EXISTS (SELECT FROM pg_depend
                    WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e')
 ORDER BY name
