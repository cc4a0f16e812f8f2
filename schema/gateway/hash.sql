-- Operator classes whose hash function is the ring. Only a superuser can make them. shardctl prints
-- this for one to run, without these lines, so it must stay short and stand by itself. It makes all
-- of the classes or none, and it can be run again.
CREATE SCHEMA IF NOT EXISTS shardring_hash;
DO $$ DECLARE t text; BEGIN
  GRANT USAGE ON SCHEMA shardring_hash TO PUBLIC;
  CREATE OPERATOR FAMILY shardring_hash.ring USING hash;
  FOREACH t IN ARRAY '{int2,int4,int8,text,uuid}'::text[] LOOP
    EXECUTE format('CREATE FUNCTION shardring_hash.slot(%1$s, int8) RETURNS int8 IMMUTABLE STRICT
      LANGUAGE plpgsql AS ''BEGIN RETURN shardring.slot(shardring.token($1)); END'';
      GRANT EXECUTE ON FUNCTION shardring_hash.slot(%1$s, int8) TO PUBLIC;
      CREATE OPERATOR CLASS shardring_hash.%1$s_ops FOR TYPE %1$s USING hash
      FAMILY shardring_hash.ring AS OPERATOR 1 =, FUNCTION 2 shardring_hash.slot(%1$s, int8)', t);
  END LOOP;
  ALTER OPERATOR FAMILY shardring_hash.ring USING hash ADD
    OPERATOR 1 = (int2, int4), OPERATOR 1 = (int2, int8), OPERATOR 1 = (int4, int2),
    OPERATOR 1 = (int4, int8), OPERATOR 1 = (int8, int2), OPERATOR 1 = (int8, int4);
EXCEPTION WHEN duplicate_object THEN NULL; END $$;
