"""Reads the counter named on each line of input, and prints its value.

After querying MySQL on a miss, it prints "loaded", and waits for another line.
If that is "resend", it sends the lease acquisition to Redis again.
"""

import sys
from functools import partial
from unittest.mock import Mock

import pymysql
from freshet_cache import fetch
from redis import Redis

redis_url, address, user, password, db = sys.argv[1:]
host, port = address.split(":")
redis = Mock(wraps=Redis.from_url(redis_url))
mysql = pymysql.connect(
    host=host,
    port=int(port),
    user=user,
    password=password,
    database=db,
    autocommit=True,
)


def load(counter: int) -> bytes | None:
    with mysql.cursor() as cursor:
        cursor.execute("SELECT n FROM counters WHERE id = %s", (counter,))
        row = cursor.fetchone()
    print("loaded", flush=True)
    if sys.stdin.readline() == "resend\n":
        redis.eval(*redis.eval.call_args.args)
    return str(row[0]).encode() if row else None


while line := sys.stdin.readline():
    value = fetch(redis, f"counter:{int(line)}", partial(load, int(line)))
    print(value.decode() if value else "missing", flush=True)
