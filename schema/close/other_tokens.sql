-- All tokens but $1, and a new label for the tables that will keep their rows.
SELECT '{[0,4294967296)}'::int8multirange - $1, left(gen_random_uuid()::text, 8);
