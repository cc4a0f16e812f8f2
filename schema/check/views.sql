-- Materialized views over sharded tables that a move could not refresh.
SELECT 'move', format('role %I may not refresh materialized view %s', current_user, object),
       'It would keep the rows that have moved away, and lack those that have come.',
       format('As a superuser: ALTER MATERIALIZED VIEW %s OWNER TO %I;', object, current_user), NULL
  FROM hidden_query JOIN pg_class USING (oid)
 WHERE kind = 'materialized-view' AND NOT pg_has_role(relowner, 'USAGE')
