-- The sequences that are new since the survey $1, or have other bounds. For each: whether it is
-- new, whether it has given ids while rows of sharded tables were written (up to the survey $2),
-- and the statements that number again the new columns of sharded tables that it has filled.
SELECT s.seqrelid::regclass::text, NOT $1::jsonb -> 'sequences' ? s.seqrelid::text,
       drawn AND $1::jsonb -> 'written' < $2::jsonb -> 'written',
       (SELECT string_agg(format('UPDATE %s SET %I = DEFAULT', p.oid::regclass, a.attname), ';')
          FROM jsonb_to_recordset($1::jsonb -> 'parts')
               AS p(role text, root oid, oid oid, relnatts int2)
          JOIN pg_attribute a ON a.attrelid = p.oid AND a.attnum > p.relnatts
          LEFT JOIN pg_attrdef f ON (f.adrelid, f.adnum) = (a.attrelid, a.attnum)
         WHERE drawn AND p.role = 'sharded' AND p.oid = p.root
           AND EXISTS (SELECT FROM pg_depend d
                        WHERE (d.classid, d.objid, d.refobjid)
                              = ('pg_attrdef'::regclass, f.oid, s.seqrelid)
                           OR (d.classid, d.objid, d.refobjid, d.refobjsubid, d.deptype)
                              = ('pg_class'::regclass, s.seqrelid, p.oid, a.attnum, 'i')))
  FROM pg_sequence s JOIN pg_class c ON c.oid = s.seqrelid AND c.relpersistence <> 't',
       LATERAL (SELECT CASE WHEN c.relpersistence <> 't' AND pg_has_role(c.relowner, 'USAGE')
                            THEN pg_sequence_last_value(c.oid) IS NOT NULL END) AS use(drawn)
 WHERE $1::jsonb -> 'sequences' -> s.seqrelid::text
       IS DISTINCT FROM to_jsonb(ARRAY[s.seqmin, s.seqmax])
 ORDER BY 1
