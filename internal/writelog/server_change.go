package writelog

import (
	"context"

	"github.com/freshet-cache/freshet/internal/redisconn"
)

// serverScript records in the log which Redis process holds it, so the record survives
// the flusher, and a snapshot restores that of the process that saved it. It returns:
//
//	0 if the process is the same, or unknown;
//	1 if the new one has every confirmed write: it was the only replica, or the old one
//	  had none and so confirmed writes by the append-only file that the new one has read;
//	2 otherwise.
var serverScript = redisconn.NewScript(`#!lua flags=allow-oom` + logPrelude + `
local info = redis.pcall('INFO', 'server', 'replication', 'persistence')
if type(info) ~= 'string' then return 0 end
local function field(name) return info:match('\n' .. name .. ':(%w+)') or '0' end
local server, replicas = field('run_id'), field('connected_slaves')
local before = redis.call('HMGET', state, 'server', 'replicas', 'server-at')
if before[1] == server and before[2] == replicas then return 0 end
initState()
redis.call('HSET', state, 'server', server, 'replicas', replicas, 'server-at', text(clock()))
if not before[1] or before[1] == server then return 0 end
local startedAt = clock() - field('uptime_in_seconds') * 1000000
local promoted = before[2] == '1' and startedAt < tonumber(before[3])
return (promoted or before[2] == '0' and field('aof_enabled') == '1') and 1 or 2
`)

// DetectServerChange reports whether another Redis process holds log than at the last
// call by any flusher, and if so, whether it may lack writes that the old one confirmed.
func (k Keyspace) DetectServerChange(ctx context.Context, log Log) (changed, lossy bool, err error) {
	c := log.newCall(serverScript)
	if err := k.Run(ctx, c); err != nil {
		return false, false, err
	}
	result, err := c.Reply.Int()
	return result > 0, result == 2, err
}
