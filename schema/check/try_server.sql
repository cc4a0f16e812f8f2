-- What the operator must be allowed on a server. Some services allow a SET statement to a role that
-- has no privilege on the setting, so only an attempt can tell.
-- Like all attempts, it gives severity, message, subject, hint, and the statements to try.
SELECT 'move', format('role %I may not set session_replication_role', current_user), 'role',
       format(E'Moved rows must arrive and leave without firing triggers or cascades.\n'
              'As a superuser: GRANT SET ON PARAMETER session_replication_role TO %I;',
              current_user),
       'SET LOCAL session_replication_role = replica'
