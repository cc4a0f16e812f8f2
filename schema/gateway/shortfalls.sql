-- What the gateway cannot do as it stands: a message, a detail and a hint. $1 is hash.sql.
SELECT 'the gateway has no operator classes',
       'Its answers are exact, but every query asks all shards, and joins and GROUP BY on the key '
       'run in the gateway.',
       E'If a superuser can run this in the gateway''s database, do so, and then `shardctl gateway '
       'refresh`:\n' || rtrim($1, E'\n')
 WHERE NOT shardring.can_hash()
UNION ALL
SELECT format('the gateway lacks %s of the application''s objects', count(*)),
       concat_ws(E'\n',
                 array_to_string((array_agg(object || ': ' || reason ORDER BY object))[:5], E'\n'),
                 CASE WHEN count(*) > 5 THEN 'Its table shardring.omitted lists all.' END),
       'A query that uses one gets an error.'
  FROM shardring.omitted HAVING count(*) > 0
UNION ALL
SELECT format('the gateway lacks the password of reader "%s"', reader),
       'It logs in to the shards as that role, and this host could not.',
       'Put it in ~/.pgpass here, and run `shardctl gateway refresh`. Or connect to the gateway '
       'as that role, and run: SELECT shardring.set_password(''...'');'
  FROM shardring.readers() WHERE NOT has_password
UNION ALL
SELECT 'other roles can read the passwords in the gateway',
       format('pg_read_all_data shows every user mapping to: %s.', roles),
       'Revoke that role, or their CONNECT on the gateway''s database. Then change the passwords.'
  FROM shardring.password_readers() AS roles WHERE roles IS NOT NULL
