-- For each partition in the JSON array $1: its file, its blocks, and how many blocks each of those
-- stands for if the values that are stored out of line count too.
SELECT pg_relation_filenode(c.oid), heap / current_setting('block_size')::int8,
       1 + coalesce(pg_relation_size(nullif(c.reltoastrelid, 0)) / nullif(heap, 0), 0)
  FROM json_array_elements_text($1) WITH ORDINALITY AS p(name, number)
  LEFT JOIN pg_class c ON c.oid = p.name::regclass, pg_relation_size(c.oid) AS heap
 ORDER BY number;
