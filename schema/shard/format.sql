-- The schema's format; whether its functions have the fingerprint $1; and whether they are from a
-- later release than $2.
SELECT shardring.schema_format(), shardring.functions_fingerprint() = $1,
       shardring.functions_release() > string_to_array($2, '.')::int[];
