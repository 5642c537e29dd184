"""Freshet's lease protocol, as docs/protocol.md specifies it."""

import random
import secrets
import time
from collections.abc import Callable
from typing import Any

from redis import Redis

LEASE_MS = 6_000  # must exceed the duration of a load

# redis-py may retry a command while the first copy is still in transit. Appending the
# server time makes each copy's lease unique, so a late copy cannot restore a lease
# that a change has revoked.
ACQUIRE_SCRIPT = """
local value, marker = redis.call('GET', KEYS[1]), redis.call('GET', KEYS[2]) or ''
if value and marker == 'R' then return {'value', value} end
if marker == 'RM' then return {'missing'} end
if marker:sub(1, 1) == 'L' and marker:sub(1, #ARGV[1]) ~= ARGV[1] then
  return {'busy'}
end
local lease = ARGV[1] .. table.concat(redis.call('TIME'), '.')
redis.call('SET', KEYS[2], lease, 'PX', ARGV[2])
return {'granted', lease}
"""

COMPLETE_SCRIPT = """
if redis.call('GET', KEYS[2]) ~= ARGV[1] then return 0 end
if tonumber(ARGV[3]) <= 0 then return redis.call('DEL', KEYS[2]) end
if ARGV[2] == 'R' then redis.call('SET', KEYS[1], ARGV[4], 'PX', ARGV[5]) end
if ARGV[2] == 'RM' then redis.call('DEL', KEYS[1]) end
return redis.call('SET', KEYS[2], ARGV[2], 'PX', ARGV[3])
"""


def fetch(
    redis: Redis,
    key: str,
    load: Callable[[], bytes | None],
    ttl_ms: int = 3_600_000,
    missing_ttl_ms: int = 60_000,
    max_staleness_ms: int = 60_000,
) -> bytes | None:
    """Return the value of key, or None if its row does not exist.

    Calls load on a cache miss. This client does not read the worker's heartbeat, so
    it accepts only values that were loaded within the last max_staleness_ms.
    """
    if "}" in key:
        raise ValueError("this example does not support keys that contain }")
    lease_key = f"freshet:l{{{key}}}"
    stored: Any = redis.mget(lease_key, key)
    if stored[0] == b"R" and stored[1] is not None:
        return stored[1]

    token = "L" + secrets.token_hex(8)

    def run_script(script: str, *args: Any) -> Any:
        return redis.eval(script, 2, key, lease_key, *args)

    deadline = time.monotonic() + 3 * LEASE_MS / 1000
    while (reply := run_script(ACQUIRE_SCRIPT, token, LEASE_MS))[0] == b"busy":
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out waiting for the lease on {key}")
        time.sleep(0.01)
    if reply[0] != b"granted":
        return reply[1] if reply[0] == b"value" else None

    lease, started_at = reply[1], time.monotonic()
    try:
        value = load()  # must run after the lease is acquired
    except BaseException:
        run_script(COMPLETE_SCRIPT, lease, "", 0)
        raise
    recent_ms = int(max_staleness_ms - 1000 * (time.monotonic() - started_at))
    if value is None:
        run_script(COMPLETE_SCRIPT, lease, "RM", min(recent_ms, missing_ttl_ms))
    else:
        ttl_ms -= random.randint(0, ttl_ms // 10)
        run_script(COMPLETE_SCRIPT, lease, "R", recent_ms, value, ttl_ms)
    return value
