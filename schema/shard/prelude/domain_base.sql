-- Each domain, and the type that it is made from in the end.
domain_base(oid, base) AS (
    SELECT d.oid, d.typbasetype
      FROM pg_type d JOIN pg_type b ON b.oid = d.typbasetype
     WHERE d.typtype = 'd' AND b.typtype <> 'd'
    UNION ALL
    SELECT d.oid, b.base FROM pg_type d JOIN domain_base b ON b.oid = d.typbasetype
)
