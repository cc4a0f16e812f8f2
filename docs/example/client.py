"""Routes with psycopg2 alone, by the routing contract. Use one Router in each thread.

    router = Router("host=db1 dbname=app", user="app")
    with router.transaction(42) as cursor:
        cursor.execute("SELECT count(*) FROM orders WHERE customer_id = 42")
"""
import bisect
import contextlib
import time

import psycopg2


class Router:
    def __init__(self, address, **login):
        self.login, self.connections, self.epoch = login, {}, -1
        self.read_ring(self.connect(address))

    def connect(self, address):
        if address not in self.connections or self.connections[address].closed:
            self.connections[address] = psycopg2.connect(
                address, fallback_application_name="shardring client.py", **self.login)
        return self.connections[address]

    def read_ring(self, shard):
        """Adopts that shard's ring unless it is older, and says whether it is newer."""
        with shard, shard.cursor() as cursor:
            cursor.execute("SELECT epoch, token, address FROM shardring.ring ORDER BY token")
            epochs, tokens, addresses = zip(*cursor)
        newer = epochs[0] > self.epoch
        if epochs[0] >= self.epoch:
            self.epoch, self.tokens, self.addresses = epochs[0], tokens, addresses
        return newer

    def token(self, key):
        with self.connect(self.addresses[0]) as shard, shard.cursor() as cursor:
            cursor.execute("SELECT shardring.token(%s::int8)", [key])
            return cursor.fetchone()[0]

    def enter(self, token, patience=10):
        """Returns a connection to the token's owner, inside a transaction."""
        deadline = time.monotonic() + patience
        while True:
            shard = self.connect(self.addresses[bisect.bisect_left(self.tokens, token)])
            try:
                shard.cursor().execute("SELECT shardring.enter(%s, %s)", [token, self.epoch])
                return shard
            except psycopg2.Error as error:
                shard.rollback()
                if error.pgcode != "SR001" or time.monotonic() > deadline:
                    raise
            if not self.read_ring(shard):
                time.sleep(0.01)

    @contextlib.contextmanager
    def transaction(self, key):
        """Gives a cursor on an integer key's shard, and commits unless the block raises."""
        with self.enter(self.token(key)) as shard, shard.cursor() as cursor:
            yield cursor
