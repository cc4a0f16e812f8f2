-- The columns that hold each sequence's ids: the sequence, the column, whether it is narrower than
-- bigint, and whether its table is one of those in $1.
WITH RECURSIVE holder(sequence, relation, number) AS (
    SELECT s.seqrelid, coalesce(a.adrelid, d.refobjid), coalesce(a.adnum, d.refobjsubid)
      FROM pg_depend d
      LEFT JOIN pg_attrdef a ON (a.tableoid, a.oid) = (d.classid, d.objid)
      JOIN pg_sequence s ON s.seqrelid = CASE WHEN a.oid IS NULL THEN d.objid ELSE d.refobjid END
     WHERE d.refclassid = 'pg_class'::regclass
       AND d.classid IN ('pg_class'::regclass, 'pg_attrdef'::regclass)
    UNION
    SELECT h.sequence, c.conrelid, c.conkey[array_position(c.confkey, h.number::int2)]
      FROM holder h JOIN pg_constraint c ON c.confrelid = h.relation AND h.number = ANY (c.confkey)
)
SELECT DISTINCT h.sequence::regclass::text AS sequence,
       format('%s.%I', root::regclass, a.attname) AS label,
       coalesce(b.base, a.atttypid) IN ('int2'::regtype, 'int4'::regtype)
           OR (a.atttypid = 'numeric'::regtype AND a.atttypmod > 0) AS narrow,
       EXISTS (SELECT FROM registered WHERE oid = root) AS listed
  FROM holder h JOIN pg_attribute a ON (a.attrelid, a.attnum) = (h.relation, h.number)
  LEFT JOIN domain_base b ON b.oid = a.atttypid,
       coalesce(pg_partition_root(h.relation)::oid, h.relation) AS root
 ORDER BY 1, 2
