-- The columns that can name a row in the log, which must mean the same on every server.
namer AS (
    SELECT f.* FROM field f JOIN pg_type y ON y.oid = f.base
     WHERE f.never_null AND f.base < 10000 AND y.typcategory NOT IN ('A', 'C', 'P', 'Z')
       AND y.typname NOT LIKE 'reg%'
)
