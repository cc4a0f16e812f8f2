-- Makes room for another map. The history stays.
DELETE FROM pins;
DELETE FROM tables;
DELETE FROM vnodes;
DELETE FROM replicas;
DELETE FROM shards;
DELETE FROM cluster;
