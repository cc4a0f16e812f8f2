-- The columns of sharded tables that draw from a sequence, though no unique index says that their
-- ids differ. Each is given as unique_indexes.sql gives an index, with its sequence at the end.
-- "holders" is schema/provision/id_holders.sql.
SELECT h.label, h.table_name,
       format('(%s::int8 & 4294967295)', format(t.hash, format('t.%I', t.key_column))),
       format('hash_numeric_extended(t.%s::numeric, 0)', h.quoted),
       format('t.%s IS NOT NULL', h.quoted),
       format($$to_json(ARRAY[format('(%%s)=(%%s) with %%s %%s', %L, t.%1$s, %L, t.%2$I), $$
              || 't.%1$s::text])', h.quoted, t.key_column),
       '(v ->> 1)::numeric', h.sequence
  FROM holders h JOIN registered t ON t.id = h.table_id AND t.hash IS NOT NULL
 WHERE h.is_number AND NOT h.must_differ AND h.attname <> t.key_column::name
