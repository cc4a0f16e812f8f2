-- Format 2: the constraints that were valid before the mover was exempted from them, each as the
-- statement that validates it again, with its table or domain.
CREATE TABLE shardring.validations (statement text PRIMARY KEY, host text NOT NULL);
