-- The registered tables' definitions, a line for each thing that should be alike on all shards.
-- $2: only those that a move depends on.
--
-- Lines are compared in a short form, as a dump and a restore regroup an expression's casts and
-- brackets, and another version may choose other names.
WITH line(vital, exact, text) AS (
    SELECT true, true, format('table %s', name) FROM registered WHERE oid IS NOT NULL
    UNION ALL
    SELECT true, true,
           format('column %s.%I %s%s%s', attrelid::regclass, attname,
                  format_type(atttypid, atttypmod), CASE WHEN never_null THEN ' NOT NULL' END,
                  CASE WHEN attgenerated <> '' THEN ' GENERATED' END)
      FROM field
    UNION ALL
    SELECT false, true, format('collation of %s.%I: %s', attrelid::regclass, attname,
                               attcollation::regcollation)
      FROM field WHERE attcollation NOT IN (0, '"default"'::regcollation)
    UNION ALL
    SELECT p.role = 'sharded', true,
           format('partition %s %s', p.oid::regclass, pg_get_expr(c.relpartbound, 0))
      FROM part p JOIN pg_class c ON c.oid = p.oid WHERE p.oid <> p.root
    UNION ALL
    SELECT false, false, format('default of %s.%I: %s', attrelid::regclass, attname,
                                coalesce(pg_get_expr(d.adbin, d.adrelid), 'identity'))
      FROM field f LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (f.attrelid, f.attnum)
     WHERE NOT $2 AND (d.oid IS NOT NULL OR f.attidentity <> '')
    UNION ALL
    SELECT false, false,
           format('constraint on %s: %s', p.oid::regclass,
                  -- A move may exempt the mover from a constraint, and leave it NOT VALID.
                  CASE WHEN c.contype = 'n' OR strpos(text, 'shardring.is_exempt(''NOT NULL') > 0
                       THEN (SELECT format('NOT NULL %I NOT VALID', attname) FROM pg_attribute
                              WHERE (attrelid, attnum) = (p.oid, c.conkey[1]))
                       WHEN c.contype = 'c'
                       THEN regexp_replace(text, 'shardring\.is_exempt\(\S+\) OR | NOT VALID$', '',
                                           'g')
                       ELSE text END)
      FROM part p JOIN pg_constraint c ON c.conrelid = p.oid, pg_get_constraintdef(c.oid) AS text
     WHERE NOT $2 AND c.contype <> 't' AND NOT (c.contype = 'n' AND c.convalidated)
       AND c.conparentid = 0 AND c.conislocal
    UNION ALL
    SELECT false, false,
           format('%sindex on %s %s', CASE WHEN i.indisunique THEN 'unique ' END, p.oid::regclass,
                  substring(pg_get_indexdef(i.indexrelid) FROM ' (USING .*)'))
      FROM part p JOIN pg_index i ON i.indrelid = p.oid AND i.indisvalid
      JOIN pg_class x ON x.oid = i.indexrelid AND NOT x.relispartition
     WHERE NOT $2
       AND NOT EXISTS (SELECT FROM pg_constraint WHERE conindid = x.oid AND conrelid = p.oid
                                                   AND contype <> 'f')
    UNION ALL
    SELECT false, false, text
      FROM part p JOIN pg_trigger g ON g.tgrelid = p.oid,
           LATERAL (SELECT pg_get_triggerdef(g.oid) WHERE g.tgparentid = 0
                    UNION ALL
                    SELECT format('trigger %I on %s is %s', g.tgname, p.oid::regclass,
                                  CASE g.tgenabled WHEN 'D' THEN 'disabled'
                                       WHEN 'A' THEN 'enabled always'
                                       ELSE 'enabled for replicas' END)
                     WHERE g.tgenabled <> 'O') AS fact(text)
     WHERE NOT $2 AND NOT g.tgisinternal AND g.tgname NOT LIKE 'shardring\_%'
    UNION ALL
    SELECT false, true, format('rule %I on %s%s', rulename, p.oid::regclass,
                               CASE ev_enabled WHEN 'D' THEN ', disabled' END)
      FROM part p JOIN pg_rewrite ON ev_class = p.oid
    UNION ALL
    SELECT false, true, format('enum %s (%s)', enumtypid::regtype,
                               string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder))
      FROM pg_enum JOIN pg_type y ON y.oid = enumtypid
     WHERE y.typnamespace NOT IN (SELECT oid FROM provider_schema)
        OR y.oid IN (SELECT base FROM field) OR y.typarray IN (SELECT base FROM field)
     GROUP BY enumtypid
    UNION ALL
    SELECT false, false, format('default of domain %s: %s', oid::regtype,
                                pg_get_expr(typdefaultbin, 0))
      FROM pg_type
     WHERE typdefaultbin IS NOT NULL AND oid >= 16384 -- not built in
       AND typnamespace NOT IN (SELECT oid FROM provider_schema)
    UNION ALL
    SELECT false, true, format('sequence %s%s', seqrelid::regclass,
                               ', step ' || nullif(seqincrement, 1))
      FROM pg_sequence s JOIN pg_class c ON c.oid = s.seqrelid
     WHERE c.relpersistence <> 't' AND c.relnamespace NOT IN (SELECT oid FROM provider_schema)
)
SELECT DISTINCT ON (short_form)
       CASE WHEN exact THEN text
            ELSE regexp_replace(text, '::(character varying|text)(\[\])?|[()"]', '', 'g')
       END COLLATE "C" AS short_form, text
  FROM line WHERE vital OR NOT $2
 ORDER BY short_form
