-- The collations that this database uses, or those in the JSON array $1 unless that is null. The
-- columns are those of migrations/check/collations.c.
--
-- Two are alike if their locales are, however those are spelt, and if they treat some words alike.
-- The words show what no name does: the C libraries differ, and glibc changed its order in 2.28.
-- They also stand in for ICU's options, which have two spellings, and for the character class.
WITH stored(name, definition, is_default) AS (
    SELECT c.oid::regcollation::text,
           CASE WHEN collprovider = 'd'
                THEN (SELECT jsonb_object_agg(regexp_replace(key, '^dat(loc(?=provider))?', ''),
                                              value)
                        FROM pg_database d, jsonb_each(to_jsonb(d))
                       WHERE datname = current_database())
                ELSE (SELECT jsonb_object_agg(substr(key, 5), value) FROM jsonb_each(to_jsonb(c)))
           END, collprovider = 'd'
      FROM pg_collation c
     WHERE collprovider = 'd'
        OR CASE WHEN $1::jsonb = 'null'
                THEN collnamespace <> 'pg_catalog'::regnamespace
                     OR c.oid IN (SELECT refobjid FROM pg_depend
                                   WHERE refclassid = 'pg_collation'::regclass)
                ELSE $1 ? c.oid::regcollation::text END
),
defined AS (
    SELECT name, is_default, d.*, coalesce(d.locale, d.iculocale, d."collate") AS sorting
      FROM stored, jsonb_to_record(definition)
                   AS d(provider text, "collate" text, ctype text, locale text, iculocale text,
                        icurules text, isdeterministic bool)
)
SELECT name,
       concat_ws(' ',
                 'LOCALE_PROVIDER ' || CASE provider WHEN 'i' THEN 'icu' WHEN 'b' THEN 'builtin'
                                                     ELSE 'libc' END,
                 CASE provider WHEN 'i' THEN 'ICU_LOCALE ' WHEN 'b' THEN 'BUILTIN_LOCALE ' END
                 || quote_literal(sorting), 'ICU_RULES ' || quote_literal(icurules),
                 'LC_COLLATE ' || quote_literal("collate"), 'LC_CTYPE ' || quote_literal(ctype),
                 CASE WHEN NOT isdeterministic THEN 'nondeterministic' END),
       concat_ws('/',
                 CASE WHEN provider = 'i'
                      THEN 'icu ' || regexp_replace(plain, '@.*|-u-.*|^(und|root)', '', 'g')
                      WHEN provider = 'b' OR plain = 'posix' THEN 'c' ELSE plain END,
                 icurules, isdeterministic,
                 -- Text search goes by this one, whatever the provider.
                 CASE WHEN is_default THEN ctype IN ('C', 'POSIX') END,
                 md5(query_to_xml(format(
                     'SELECT rank() OVER (ORDER BY w COLLATE %s), upper(w COLLATE %1$s) AS upper,'
                     '       lower(w COLLATE %1$s) AS lower'
                     '  FROM string_to_table(%L, %L) WITH ORDINALITY AS t(w, n) ORDER BY n', name,
                     'a,A,b,B,ab,aB,a b,a-b,a_b,ac,ad,ae,af,az,ä,Ä,å,ch,cz,d,e,é,É,i,I,ll,lz,ñ,nz,'
                     'o,ö,ss,ß,st,z,côte,coté,1-1,11,2,10,_z,α,Ω,я,Ж,中,人,阿', ','),
                     false, true, '')::text))
  FROM defined,
       translate(regexp_replace(lower(sorting), '\.utf-?8', ''), '_', '-') AS plain
 ORDER BY NOT is_default, name;
