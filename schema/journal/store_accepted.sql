-- Makes the accepted differences those of the JSON array $1.
WITH wanted AS (
    SELECT * FROM json_populate_recordset(NULL::shardring.accepted, $1)
), forgotten AS (
    DELETE FROM shardring.accepted WHERE (kind, object, detail) NOT IN (TABLE wanted)
)
INSERT INTO shardring.accepted TABLE wanted EXCEPT TABLE shardring.accepted;
