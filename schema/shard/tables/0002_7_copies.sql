-- Format 2: the checksum counts a move's rows, and the copy no longer does.
ALTER TABLE shardring.copies DROP rows;
