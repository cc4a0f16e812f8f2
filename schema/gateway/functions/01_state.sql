-- What the gateway keeps, in a schema named as the shards' own. Each refresh runs the files of this
-- folder again, in order.

SET LOCAL client_min_messages = warning;
SET LOCAL check_function_bodies = off;

CREATE SCHEMA IF NOT EXISTS shardring;
GRANT USAGE ON SCHEMA shardring TO PUBLIC;

-- One row.
CREATE TABLE IF NOT EXISTS shardring.built (
    cluster   uuid PRIMARY KEY,
    survey    text NOT NULL DEFAULT '',    -- a shard's gateway_survey()
    digest    text NOT NULL DEFAULT '',    -- of all that the relations and functions were made from
    contents  text NOT NULL DEFAULT '',    -- this database's contents() afterwards
    relations jsonb NOT NULL DEFAULT '[]', -- as a shard has described them
    settings  jsonb NOT NULL DEFAULT '[]', -- those of settings() that shardctl has set
    made      text[] NOT NULL DEFAULT '{}' -- the objects that are the application's
);

-- What could not be made, and gives an error in place of its rows.
CREATE TABLE IF NOT EXISTS shardring.omitted (object text PRIMARY KEY, reason text NOT NULL);

-- How each role of this server logs in to a shard, or with the shard '' to any other. The password
-- is NULL while it is unknown, and '' if none is needed.
CREATE TABLE IF NOT EXISTS shardring.logins (
    reader   name,
    shard    text,
    login    text NOT NULL,
    password text,
    PRIMARY KEY (reader, shard)
);

-- This database's settings, as an array. One that is for all roles has no role.
CREATE OR REPLACE FUNCTION shardring.settings() RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(jsonb_agg(jsonb_build_object('role', rolname, 'entry', entry)), '[]')
      FROM pg_db_role_setting LEFT JOIN pg_roles r ON r.oid = setrole, unnest(setconfig) AS entry
     WHERE setdatabase = (SELECT oid FROM pg_database WHERE datname = current_database())
$$;

-- Notes those as shardctl's that have been set since settings() gave `before`.
CREATE OR REPLACE PROCEDURE shardring.note_settings(before jsonb)
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE shardring.built SET settings = settings || to_jsonb(ARRAY(
        SELECT jsonb_array_elements(shardring.settings())
        EXCEPT SELECT jsonb_array_elements(before)));
$$;

-- Readers use constants in functions, which change together with the partitions, whatever a
-- reader's snapshot. This gives one a new value.
CREATE OR REPLACE PROCEDURE shardring.define(constant_name text, value jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('CREATE OR REPLACE FUNCTION shardring.%1$I() RETURNS jsonb LANGUAGE plpgsql '
                   'STABLE AS %L; GRANT EXECUTE ON FUNCTION shardring.%1$I() TO PUBLIC',
                   constant_name, format('BEGIN RETURN %L; END', value));
END $$;

-- slots() gives each attached shard's remainder in the tables that are partitioned by hash.
-- home() gives the name of the shard that is asked for the ring, and its code_fingerprint().
DO $$
BEGIN
    IF to_regproc('shardring.slots') IS NULL THEN
        CALL shardring.define('slots', '{}');
        CALL shardring.define('home', '{}');
    END IF;
END $$;
