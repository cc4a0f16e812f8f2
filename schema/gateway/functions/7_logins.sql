-- The readers, and their logins on the shards.

-- Makes the user mappings match the logins. The owner cannot read another role's mapping, so a
-- digest of each is kept.
CREATE TABLE IF NOT EXISTS shardring.mapped (server name, reader name, digest text,
                                             PRIMARY KEY (server, reader));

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
                             CASE WHEN password = '' AND (SELECT rolsuper FROM pg_roles
                                                           WHERE rolname = current_user)
                                  THEN 'password_required ''false''' END) AS options
              FROM shardring.servers() s JOIN shardring.logins l ON l.shard IN (s.shard, '')
             WHERE password IS NOT NULL AND reader IN (SELECT rolname FROM pg_roles)
             ORDER BY server, reader, l.shard = ''
        )
        SELECT server, reader, options FROM wanted FULL JOIN shardring.mapped USING (server, reader)
         WHERE md5(options) IS DISTINCT FROM digest
    LOOP
        EXECUTE format('DROP USER MAPPING IF EXISTS FOR %I SERVER %I', m.reader, m.server);
        DELETE FROM shardring.mapped WHERE (server, reader) = (m.server, m.reader);
        CONTINUE WHEN m.options IS NULL;
        BEGIN
            EXECUTE format('CREATE USER MAPPING FOR %I SERVER %I OPTIONS (%s)', m.reader, m.server,
                           m.options);
        EXCEPTION WHEN OTHERS THEN
            -- The server's own report would quote the password.
            RAISE 'cannot give role "%" a login on the shards: %', m.reader, SQLERRM;
        END;
        INSERT INTO shardring.mapped VALUES (m.server, m.reader, md5(m.options));
    END LOOP;
END $$;

-- For a reader: its password on that shard, or on all.
CREATE OR REPLACE FUNCTION shardring.set_password(password text, shard text DEFAULT '') RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    IF NOT EXISTS (SELECT FROM shardring.logins WHERE reader = session_user AND login = reader) THEN
        RAISE 'role "%" is no reader of the gateway', session_user
        USING ERRCODE = 'insufficient_privilege',
              HINT = 'The operator names the readers: shardctl gateway refresh --reader ROLE';
    ELSIF coalesce(password, '') = '' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the password is empty';
    ELSIF (shard = '' OR shardring.slots() ? shard) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = format('there is no shard "%s"', shard);
    END IF;
    DELETE FROM shardring.logins l WHERE reader = session_user AND shard IN (l.shard, '');
    INSERT INTO shardring.logins VALUES (session_user, shard, session_user, password);
    CALL shardring.fit_mappings();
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

-- Takes the logins that shardctl has found to work. A role that has been dropped loses its own.
CREATE OR REPLACE PROCEDURE shardring.store_logins(working jsonb)
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO shardring.logins
    SELECT * FROM jsonb_populate_recordset(NULL::shardring.logins, working)
        ON CONFLICT (reader, shard) DO UPDATE SET login = excluded.login, password = excluded.password;
    DELETE FROM shardring.logins WHERE reader NOT IN (SELECT rolname FROM pg_roles);
$$;
