package refresher

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/freshet-cache/freshet/internal/bulk"
	"github.com/freshet-cache/freshet/internal/config"
)

var parser = cron.NewParser(cron.SecondOptional | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor)

// CheckSchedules returns each problem with the schedules of a config, with its line.
func CheckSchedules(cfg *config.Config) error {
	var problems []error
	for _, cache := range cfg.Caches {
		if cache.Schedule != "" {
			_, err := buildSchedule(cache)
			problems = append(problems, err)
		}
	}
	return errors.Join(problems...)
}

func buildSchedule(cache *config.Cache) (cron.Schedule, error) {
	schedule, err := parseSchedule(cache.Schedule)
	if err == nil && cache.Warm == nil && cache.Query != "" && bulk.HasHashedKeys(cache) {
		err = errors.New("cannot tell which keys to reload, as md5 and sha1 hide their values; list them in `warm`")
	}
	if err != nil {
		return nil, cache.Locate("schedule").Errorf("caches.%s.schedule %w", cache.Name, err)
	}
	return schedule, nil
}

// parseSchedule returns a schedule whose ticks are the same on every worker.
func parseSchedule(text string) (cron.Schedule, error) {
	zone, fields := time.UTC, strings.Fields(text)
	if len(fields) > 0 {
		if name, ok := strings.CutPrefix(strings.TrimPrefix(fields[0], "CRON_"), "TZ="); ok {
			var err error
			if zone, err = time.LoadLocation(name); err != nil || zone == time.Local || name == "" {
				return nil, fmt.Errorf("names the unknown time zone %q; write one such as CRON_TZ=Europe/Paris", name)
			}
			fields = fields[1:]
		}
	}
	if len(fields) > 0 && fields[0] == "@every" {
		period, err := time.ParseDuration(strings.Join(fields[1:], " "))
		if err != nil || period < time.Second || period%time.Second != 0 {
			return nil, errors.New("needs a whole number of seconds, at least one, such as `@every 30s`")
		}
		return intervalSchedule(period / time.Second), nil
	}
	// With a leading time zone, the parser accepts no second one.
	parsed, err := parser.Parse("TZ=UTC " + strings.Join(fields, " "))
	spec, ok := parsed.(*cron.SpecSchedule)
	if !ok {
		return nil, fmt.Errorf("is not valid (%w); write five or six fields, such as \"*/5 * * * *\", or `@every 30s`", err)
	}
	if min(spec.Second, spec.Minute, spec.Hour, spec.Dom, spec.Month, spec.Dow) == 0 { // the parser accepts a lone comma as a field
		return nil, errors.New("has an empty field; write * for any value")
	}
	if spec.Next(time.Unix(0, 0)).IsZero() {
		return nil, errors.New("names a date that never comes; check its day and month")
	}
	const everyHour = 1<<24 - 1
	if spec.Hour&everyHour == everyHour {
		spec.Location = zone
		return spec, nil
	}
	return wallClockSchedule{spec, zone}, nil
}

// intervalSchedule is a period in seconds. It ticks at each multiple of the period since the Unix epoch.
type intervalSchedule int64

func (e intervalSchedule) Next(after time.Time) time.Time {
	return time.Unix((after.Unix()/int64(e)+1)*int64(e), 0)
}

// wallClockSchedule ticks exactly once for each local time that spec matches, even if a daylight saving transition
// skips or repeats that time. The cron library alone would tick zero times or twice.
type wallClockSchedule struct {
	spec *cron.SpecSchedule // evaluated in UTC, on local times represented as UTC
	zone *time.Location
}

func (w wallClockSchedule) Next(after time.Time) time.Time {
	_, offset := after.In(w.zone).Zone()
	for wall := after.UTC().Add(time.Duration(offset) * time.Second); ; {
		wall = w.spec.Next(wall)
		if wall.IsZero() {
			return wall
		}
		if tick := w.findFirstInstant(wall); tick.After(after) {
			return tick
		}
	}
}

// findFirstInstant returns the first instant at which the local time is wall or later.
func (w wallClockSchedule) findFirstInstant(wall time.Time) time.Time {
	for from := wall.Add(-24 * time.Hour).In(w.zone); ; {
		_, offset := from.Zone()
		at := wall.Add(-time.Duration(offset) * time.Second)
		if at.Before(from) {
			return from
		}
		_, until := from.ZoneBounds()
		if !until.After(from) || at.Before(until) {
			return at
		}
		from = until
	}
}
