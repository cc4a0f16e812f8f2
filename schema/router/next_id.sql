-- The next value of the sequence behind column $2 of table $1; NULL if there is none. That is the
-- sequence that the column's default calls, owned or not, or else the one that the column owns, as
-- an identity does. A default that computes on top of nextval makes ids that we cannot foretell.
SELECT pg_catalog.nextval(CASE
           WHEN NOT a.atthasdef
           THEN pg_catalog.pg_get_serial_sequence($1::pg_catalog.text,
                                                  a.attname)::pg_catalog.regclass
           ELSE (SELECT s.seqrelid::pg_catalog.regclass
                   FROM pg_catalog.pg_attrdef f
                   JOIN pg_catalog.pg_depend d
                     ON (d.classid, d.objid) OPERATOR(pg_catalog.=) (f.tableoid, f.oid)
                   JOIN pg_catalog.pg_sequence s ON s.seqrelid OPERATOR(pg_catalog.=) d.refobjid
                  WHERE (f.adrelid, f.adnum) OPERATOR(pg_catalog.=) (a.attrelid, a.attnum)
                    AND d.refclassid OPERATOR(pg_catalog.=) 'pg_catalog.pg_class'::pg_catalog.regclass
                    AND pg_catalog.pg_get_expr(f.adbin, f.adrelid) OPERATOR(pg_catalog.~)
                        '^[(]?(pg_catalog[.])?nextval[(](''[^'']*'')+'
                        '::(pg_catalog[.])?regclass[)]([)]::[^()]+)?$'
                  LIMIT 1)
       END)
  FROM pg_catalog.pg_attribute a
 WHERE a.attrelid OPERATOR(pg_catalog.=) $1::pg_catalog.text::pg_catalog.regclass
   AND a.attname OPERATOR(pg_catalog.=) $2::pg_catalog.text::pg_catalog.name
