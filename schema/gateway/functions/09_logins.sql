-- The readers, and their logins on the shards.

-- The owner cannot read another role's user mapping, so a digest of each is kept.
CREATE TABLE IF NOT EXISTS shardring.mapped (server name, reader name, digest text,
                                             PRIMARY KEY (server, reader));

-- Makes the user mappings match the logins, and drops all others. Only a superuser can let a role
-- log in to a shard that asks for no password.
CREATE OR REPLACE PROCEDURE shardring.fit_mappings()
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
DECLARE
    m record;
BEGIN
    LOCK shardring.mapped IN EXCLUSIVE MODE;
    DELETE FROM shardring.mapped WHERE (server, reader) NOT IN (SELECT srvname, usename
                                                                  FROM pg_user_mappings);
    FOR m IN
        WITH wanted AS (
            SELECT DISTINCT ON (server, reader) server, reader,
                   concat_ws(', ', format('user %L', login),
                             'password ' || quote_literal(nullif(password, '')),
                             (SELECT 'password_required ''false''' FROM pg_roles
                               WHERE rolname = current_user AND rolsuper)) AS options
              FROM shardring.servers() s JOIN shardring.logins l ON l.shard IN (s.shard, '')
             WHERE password IS NOT NULL AND reader IN (SELECT rolname FROM pg_roles)
             ORDER BY server, reader, password = '', l.shard = ''
        ),
        present AS (
            SELECT server, usename AS reader
              FROM shardring.servers() JOIN pg_user_mappings ON srvname = server
        )
        SELECT server, reader, options
          FROM wanted FULL JOIN present USING (server, reader)
          LEFT JOIN shardring.mapped USING (server, reader)
         WHERE md5(options) = digest IS NOT TRUE
    LOOP
        EXECUTE format('DROP USER MAPPING IF EXISTS FOR %I SERVER %I', m.reader, m.server);
        DELETE FROM shardring.mapped WHERE (server, reader) = (m.server, m.reader);
        CONTINUE WHEN m.options IS NULL;
        BEGIN
            EXECUTE format('CREATE USER MAPPING FOR %I SERVER %I OPTIONS (%s)', m.reader, m.server,
                           m.options);
        EXCEPTION WHEN OTHERS OR query_canceled THEN
            -- The server's own report would quote the password.
            RAISE 'cannot give role "%" a login on the shards: %', m.reader, SQLERRM;
        END;
        INSERT INTO shardring.mapped VALUES (m.server, m.reader, md5(m.options));
    END LOOP;
END $$;

-- The roles that can read every user mapping here, though they are not the owner or a superuser.
-- NULL if there is none.
CREATE OR REPLACE FUNCTION shardring.password_readers() RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT string_agg(quote_ident(rolname), ', ' ORDER BY rolname) FROM pg_roles
         WHERE rolcanlogin AND pg_has_role(oid, 'pg_read_all_data', 'MEMBER')
           AND has_database_privilege(oid, current_database(), 'CONNECT')
           AND NOT pg_has_role(oid, current_user, 'MEMBER'));

CREATE OR REPLACE PROCEDURE shardring.require_secrecy()
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    roles CONSTANT text := shardring.password_readers();
BEGIN
    IF roles IS NOT NULL THEN
        RAISE 'other roles could read the passwords in the gateway'
        USING ERRCODE = 'object_not_in_prerequisite_state',
              DETAIL = format('pg_read_all_data shows every user mapping to: %s.', roles),
              HINT = format('Revoke that role, or put the gateway on another server. Or REVOKE '
                            'CONNECT ON DATABASE %I FROM PUBLIC, and grant it to the readers.',
                            current_database());
    END IF;
END $$;

-- For a reader: its password on that shard, or on all. A failure is a warning and gives false,
-- since with an error the server would log the statement, and so the password.
CREATE OR REPLACE FUNCTION shardring.set_password(password text, shard text DEFAULT '') RETURNS bool
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET client_min_messages = warning AS $$
#variable_conflict use_variable
DECLARE
    hint text;
BEGIN
    -- The lock fails if the reader has been taken off the list since the snapshot.
    PERFORM FROM shardring.logins WHERE reader = session_user AND login = reader FOR UPDATE;
    IF NOT FOUND THEN
        RAISE 'role "%" is no reader of the gateway', session_user
        USING HINT = 'The operator names the readers: shardctl gateway refresh --reader ROLE';
    ELSIF coalesce(password, '') = '' THEN
        RAISE 'it is empty';
    ELSIF (shard = '' OR shardring.slots() ? shard) IS NOT TRUE THEN
        RAISE 'there is no such shard' USING HINT = 'Give the password first, and then the shard.';
    END IF;
    CALL shardring.require_secrecy();
    DELETE FROM shardring.logins l WHERE reader = session_user AND shard IN (l.shard, '');
    INSERT INTO shardring.logins VALUES (session_user, shard, session_user, password);
    CALL shardring.fit_mappings();
    RETURN true;
EXCEPTION WHEN OTHERS OR query_canceled THEN
    GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
    RAISE WARNING 'the password was not set: %', SQLERRM
    USING HINT = coalesce(nullif(hint, ''), 'Mend that, and run it again.');
    RETURN false;
END $$;

-- The owner is not among them.
CREATE OR REPLACE FUNCTION shardring.readers() RETURNS TABLE (reader name, has_password bool)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT reader, bool_or(password IS NOT NULL) FROM shardring.logins
     WHERE reader <> current_user GROUP BY reader ORDER BY reader;
END;

-- Replaces the list with a JSON array of names.
CREATE OR REPLACE PROCEDURE shardring.store_readers(names jsonb)
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    DELETE FROM shardring.logins WHERE reader <> current_user AND NOT names ? reader;
    INSERT INTO shardring.logins SELECT name, '', name FROM jsonb_array_elements_text(names) AS name
        ON CONFLICT DO NOTHING;
$$;

-- Takes the logins that shardctl has found to work. Where its host needs no password, the gateway's
-- server still may, so a known one stays. Roles that are gone, and a former owner, lose theirs.
CREATE OR REPLACE PROCEDURE shardring.store_logins(working jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT reader, password
                 FROM jsonb_populate_recordset(NULL::shardring.logins, working) WHERE password <> ''
               EXCEPT SELECT reader, password FROM shardring.logins) THEN
        CALL shardring.require_secrecy();
    END IF;
    INSERT INTO shardring.logins AS known
    SELECT * FROM jsonb_populate_recordset(NULL::shardring.logins, working)
        ON CONFLICT (reader, shard) DO UPDATE
       SET login = excluded.login,
           password = coalesce(nullif(excluded.password, ''), known.password, '');
    DELETE FROM shardring.logins
     WHERE reader NOT IN (SELECT rolname FROM pg_roles) OR reader NOT IN (login, current_user);
END $$;
