package workerstate

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/freshet-cache/freshet/internal/redisconn"
)

// reportsScript deletes the expired reports. It then stores the report in ARGV, or returns the live
// reports if ARGV is empty. A stored value is the expiry time in milliseconds, a space and the report.
var reportsScript = redisconn.NewScript(`#!lua flags=allow-oom
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
if ARGV[1] then
  redis.call('HSET', KEYS[1], ARGV[1], string.format('%d ', now + ARGV[3]) .. ARGV[2])
end
local fields, live = redis.call('HGETALL', KEYS[1]), {}
for i = 1, #fields, 2 do
  local ends, report = fields[i + 1]:match('^(%d+) (.*)$')
  if not ends or tonumber(ends) <= now then
    redis.call('HDEL', KEYS[1], fields[i])
  elseif not ARGV[1] then
    live[#live + 1] = fields[i]
    live[#live + 1] = report
  end
end
return {time, live}
`)

// PublishReport stores a worker's status report for ttl. A ttl of 0 deletes it.
func (s *Store) PublishReport(ctx context.Context, worker string, report []byte, ttl time.Duration) error {
	return s.putReport(ctx, s.StateKey("workers"), worker, report, ttl)
}

// ListReports returns the reports of the live workers, ordered by worker name.
func (s *Store) ListReports(ctx context.Context) ([][]byte, error) {
	return s.listReports(ctx, s.StateKey("workers"))
}

func (s *Store) putReport(ctx context.Context, key, field string, report []byte, ttl time.Duration) error {
	return s.Run(ctx, reportsScript.NewCall([]string{key}, field, report, ttl.Milliseconds()))
}

func (s *Store) listReports(ctx context.Context, key string) ([][]byte, error) {
	c := reportsScript.NewCall([]string{key})
	if err := s.Run(ctx, c); err != nil {
		return nil, err
	}
	_, byWorker := parseTimedHash(c.Reply)
	var reports [][]byte
	for _, worker := range slices.Sorted(maps.Keys(byWorker)) {
		reports = append(reports, []byte(byWorker[worker]))
	}
	return reports, nil
}
