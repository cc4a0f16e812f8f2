-- Operator classes whose hash function is the ring. Only a superuser can make them. shardctl prints
-- this for one to run, without these lines, so it must stay short and stand by itself.
CREATE SCHEMA shardring_hash;
GRANT USAGE ON SCHEMA shardring_hash TO PUBLIC;
CREATE OPERATOR FAMILY shardring_hash.ring USING hash;
DO $$ DECLARE t text; BEGIN FOREACH t IN ARRAY '{int2,int4,int8,text,uuid}'::text[] LOOP
  EXECUTE format('CREATE FUNCTION shardring_hash.slot(%1$s, int8) RETURNS int8 IMMUTABLE STRICT
    LANGUAGE plpgsql AS ''BEGIN RETURN shardring.slot(shardring.token($1)); END'';
    CREATE OPERATOR CLASS shardring_hash.%1$s_ops FOR TYPE %1$s USING hash FAMILY shardring_hash.ring
    AS OPERATOR 1 =, FUNCTION 2 shardring_hash.slot(%1$s, int8)', t);
END LOOP; END $$;
ALTER OPERATOR FAMILY shardring_hash.ring USING hash ADD
  OPERATOR 1 = (int2, int4), OPERATOR 1 = (int2, int8), OPERATOR 1 = (int4, int2),
  OPERATOR 1 = (int4, int8), OPERATOR 1 = (int8, int2), OPERATOR 1 = (int8, int4);
