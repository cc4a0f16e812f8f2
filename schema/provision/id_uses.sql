-- Where the ids of each sequence go. This is a second prelude, after schema/shard/registered.sql,
-- and it takes no lock on a table either.
WITH RECURSIVE
pattern(call, cut, wide_cast) AS (
    VALUES (-- A call for an id, as the server prints it.
            $$(?:next|curr)val\((?:'(?:[^']|'')+'|\('(?:[^']|'')+'::[a-z ]+\))::regclass\)$$,
            -- The start of a call that may keep only some digits of its first argument.
            $$\m(?:lpad|rpad|to_char|left|right|substr|substring|mod)\s*\((?:\s|\(|cast\M)*$$,
            '::(bigint|text|numeric|character varying)(\((1[6-9]|[2-9]\d|\d{3,})(,0)?\))?')
),
-- The sequences that shardring looks after.
sequence AS (
    SELECT s.*, c.relname, n.nspname
      FROM pg_sequence s JOIN pg_class c ON c.oid = s.seqrelid
      JOIN pg_namespace n ON n.oid = c.relnamespace
     WHERE c.relpersistence <> 't' AND pg_has_role(c.relowner, 'USAGE')
       AND n.oid NOT IN (SELECT oid FROM provider_schema)
       AND NOT EXISTS (SELECT FROM pg_depend
                        WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e')
),
-- Their oids by each string that may name them, in lower case and without double quotes. No
-- pg_depend records such a name.
spelling(oids) AS MATERIALIZED (
    SELECT jsonb_object_agg(name, oids)
      FROM (SELECT lower(translate(name, '"', '')), jsonb_agg(seqrelid)
              FROM sequence, unnest(ARRAY[relname::text, nspname || '.' || relname]) AS name
             GROUP BY 1) AS names(name, oids)
),
-- The defaults, a column's own or its domain's, that call nextval or have a regclass.
drawing AS MATERIALIZED (
    SELECT a.attrelid, a.attnum, format_type(a.atttypid, a.atttypmod) AS type,
           pg_get_expr(tree, 0) AS expression, age
      FROM (SELECT adrelid, adnum, adbin, age(xmin) FROM pg_attrdef
            UNION ALL
            SELECT attrelid, attnum, typdefaultbin, least(age(t.xmin), age(a.xmin))
              FROM pg_type t JOIN pg_attribute a ON a.atttypid = t.oid AND NOT a.atthasdef
              JOIN pg_class c ON c.oid = a.attrelid AND c.relkind IN ('r', 'p')
             WHERE t.typdefaultbin IS NOT NULL) AS d(relation, number, tree, age)
      JOIN pg_attribute a ON (a.attrelid, a.attnum) = (relation, number) AND a.attgenerated = ''
     WHERE tree::text ~ format(':funcid %s |:consttype %s ', 'nextval'::regproc::oid,
                               'regclass'::regtype::oid)
),
-- Each with its sequence. `formula` has the name shardring_id in place of the call. A cast to the
-- column's own type is plain, unless it would cut a string short.
filling AS (
    SELECT sequence::oid, attrelid, attnum, age, formula,
           translate(regexp_replace(CASE WHEN type ~ '^character' THEN formula
                                         ELSE replace(formula, '::' || type, '') END,
                                    (SELECT wide_cast FROM pattern), '', 'g'), '()', '')
           = 'shardring_id' AS is_plain
      FROM (SELECT *, regexp_replace(expression, (SELECT call FROM pattern), 'shardring_id', 'g')
              FROM drawing) AS d(attrelid, attnum, type, expression, age, formula),
           regexp_matches(lower(translate(expression, '"', '')),
                          $$val\(\('((?:[^']|'')+)'|'((?:[^']|'')+)'::regclass$$, 'g') AS m,
           jsonb_array_elements_text((TABLE spelling)
                                     -> replace(concat(m[1], m[2]), $$''$$, $$'$$)) AS sequence
),
-- The application's functions that have their body as text.
routine AS MATERIALIZED (
    SELECT f.oid, lower(translate(f.prosrc, '"', '')) AS source, age(f.xmin)
      FROM pg_proc f
     WHERE f.oid >= 16384 AND f.pronamespace IS DISTINCT FROM to_regnamespace('shardring')
       AND f.pronamespace NOT IN (SELECT oid FROM provider_schema)
       AND NOT EXISTS (SELECT FROM pg_depend
                        WHERE classid = f.tableoid AND objid = f.oid AND deptype = 'e')
),
-- Their calls of nextval. `target` is the column, if the statement is NEW.column := nextval(...).
calling AS (
    SELECT sequence::oid, f.oid, f.age, CASE WHEN m[4] = ';' THEN m[1] END AS target,
           m[2] IS NOT NULL OR m[4] = '%' OR m[1] IS NULL AND source ~ '\mlpad\M' AS may_cut
      FROM pattern, routine f,
           regexp_matches(source, $$(?:\mnew\.(\w+)\s*:?=\s*|($$ || cut || $$))?nextval\s*\([\s(]*$$
                                  || $$'+([^']+)'+(?:\s|\)|::\w+)*\)\s*([;%])?$$, 'g') AS m,
           jsonb_array_elements_text((TABLE spelling) -> m[3]) AS sequence
     WHERE strpos(source, 'nextval') > 0
),
-- The columns that hold a sequence's ids, and how they get them: "plain" or "computed" from the
-- sequence, from a "foreign" key, or in some way that shows only in their being its "owner".
holder(sequence, relation, number, how, formula, default_age) AS (
    SELECT sequence, attrelid, attnum, CASE WHEN is_plain THEN 'plain' ELSE 'computed' END,
           formula, age
      FROM filling
    UNION
    SELECT objid, refobjid, refobjsubid::int2, CASE deptype WHEN 'i' THEN 'plain' ELSE 'owner' END,
           NULL, NULL
      FROM pg_depend JOIN sequence ON (classid, objid) = ('pg_class'::regclass, seqrelid)
     WHERE refclassid = 'pg_class'::regclass AND refobjsubid > 0
       AND (objid, refobjid, refobjsubid) NOT IN (SELECT sequence, attrelid, attnum FROM filling)
    UNION
    SELECT c.sequence, a.attrelid, a.attnum, 'plain', NULL, NULL
      FROM calling c JOIN pg_trigger g ON g.tgfoid = c.oid
      JOIN pg_attribute a ON a.attrelid = g.tgrelid AND lower(a.attname) = c.target
    UNION
    SELECT h.sequence, c.conrelid, c.conkey[array_position(c.confkey, h.number)], 'foreign',
           NULL, NULL
      FROM holder h JOIN pg_constraint c ON c.confrelid = h.relation AND h.number = ANY (c.confkey)
     WHERE h.how <> 'computed'
),
domain_modifier(oid, modifier) AS (
    SELECT oid, typtypmod FROM pg_type WHERE typtypmod >= 0
    UNION ALL
    SELECT t.oid, d.modifier FROM pg_type t JOIN domain_modifier d ON d.oid = t.typbasetype
),
-- The same, with what each column is.
id_column AS (
    SELECT h.*, a.attname, format_type(a.atttypid, a.atttypmod) AS type, age(a.xmin), root,
           format('%s.%I', root::regclass, a.attname) AS label, b.oid IS NOT NULL AS is_domain,
           coalesce(b.base, a.atttypid)::regtype AS base,
           coalesce(m.modifier, a.atttypmod) AS modifier
      FROM holder h JOIN pg_attribute a ON (a.attrelid, a.attnum) = (h.relation, h.number)
      LEFT JOIN domain_base b ON b.oid = a.atttypid
      LEFT JOIN domain_modifier m ON m.oid = a.atttypid,
           coalesce(pg_partition_root(h.relation)::oid, h.relation) AS root
),
-- The generated columns that read such a column.
generating AS (
    SELECT c.sequence, c.attname AS input, c.type AS input_type, d.adrelid, d.adbin, a.atttypid,
           a.atttypmod, format('%s.%I', c.root::regclass, a.attname) AS label, age(d.xmin)
      FROM id_column c JOIN pg_attribute a ON a.attrelid = c.relation AND a.attgenerated <> ''
      JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
     WHERE c.how <> 'computed' AND strpos(d.adbin::text, format(':varattno %s ', c.number)) > 0
),
-- How a parse tree has a call that may keep only some digits.
cutting(call) AS (
    SELECT format(':funcid (%s) ', string_agg(oid::text, '|')) FROM pg_proc
     WHERE proname IN ('lpad', 'rpad', 'to_char', 'left', 'right', 'substr', 'substring')
),
-- Whatever computes on a sequence's ids, so that no column's type says how wide they may be.
computing(sequence, label, age) AS (
    SELECT sequence, 'the default of ' || label, default_age FROM id_column WHERE how = 'computed'
    UNION ALL
    SELECT sequence, 'generated column ' || label, age FROM generating
     WHERE adbin::text ~ (TABLE cutting)
    UNION ALL
    SELECT c.sequence, 'view ' || ev_class::regclass, age(w.xmin)
      FROM pg_rewrite w JOIN pg_depend d ON (classid, objid) = (w.tableoid, w.oid)
      JOIN id_column c ON (c.relation, c.number) = (refobjid, refobjsubid) AND c.how <> 'computed',
           regexp_matches(ev_action::text,
                          (TABLE cutting) || '[^{]*(?:[{](?:COERCEVIAIO|FUNCEXPR) [^{]*)*'
                          || '[{]VAR :varno \d+ :varattno (\d+) :vartype (\d+)', 'g') AS m
     WHERE w.oid >= 16384 AND (m[2]::int, m[3]::oid) = (c.number, c.base::oid)
    UNION ALL
    SELECT c.sequence, 'function ' || f.oid::regprocedure, least(f.age, age(g.xmin))
      FROM pattern, id_column c JOIN pg_trigger g ON g.tgrelid = c.relation
      JOIN routine f ON f.oid = g.tgfoid
     WHERE c.how = 'plain'
       AND lower(c.attname) IN (SELECT m[1] FROM regexp_matches(source, cut || 'new\.(\w+)', 'g') m)
    UNION ALL
    SELECT sequence, 'function ' || oid::regprocedure, age FROM calling WHERE may_cut
    UNION ALL
    -- What merely draws an id is trusted to store it as the column does, if there is such a column.
    SELECT * FROM (
        SELECT sequence, 'function ' || oid::regprocedure, age FROM calling
        UNION ALL
        SELECT seqrelid, 'function ' || f.oid::regprocedure, f.age FROM routine f, sequence
         WHERE source ~ ($$nextval\s*\((?![\s(]*(pg_get_serial_sequence|$$
                         || $$'+[^']+'+(\s|\)|::\w+)*\)))$$)
        UNION ALL
        SELECT seqrelid, pg_describe_object(classid, objid, 0), age(d.xmin)
          FROM pg_depend d
          JOIN sequence ON (refclassid, refobjid) = ('pg_class'::regclass, seqrelid)
         WHERE classid = 'pg_proc'::regclass
    ) AS drawer WHERE sequence NOT IN (SELECT sequence FROM holder WHERE how = 'plain')
)
