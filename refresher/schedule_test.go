package refresher_test

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/refresher"
)

func TestTicks(t *testing.T) {
	const newYork = "CRON_TZ=America/New_York "
	for _, c := range []struct {
		name, schedule string
		times          []string // a start, and the ticks that follow
	}{
		{"UTC by default", "0 9 * * *", []string{"2025-06-01T09:30:00+02:00", "2025-06-01T09:00:00Z", "2025-06-02T09:00:00Z"}},
		{"UTC by default, hourly", "@hourly", []string{"2025-06-01T09:00:00+05:45", "2025-06-01T04:00:00Z"}},
		{"six fields", "*/20 * * * * *", []string{"2025-06-01T09:00:01Z", "2025-06-01T09:00:20Z", "2025-06-01T09:00:40Z"}},
		{"aligned to the epoch", "@every 7s", []string{"1970-01-01T00:01:00.5Z", "1970-01-01T00:01:03Z", "1970-01-01T00:01:10Z"}},
		{"skipped hour", newYork + "30 2 * * *", []string{"2025-03-08T02:30:00-05:00", "2025-03-09T03:00:00-04:00", "2025-03-10T02:30:00-04:00"}},
		{"two in the skipped hour", newYork + "15,45 2 * * *", []string{"2025-03-09T00:00:00-05:00", "2025-03-09T03:00:00-04:00", "2025-03-10T02:15:00-04:00"}},
		{"repeated hour", newYork + "30 1 * * *", []string{"2025-11-01T01:30:00-04:00", "2025-11-02T01:30:00-04:00", "2025-11-03T01:30:00-05:00"}},
		{"start in the repeated hour", newYork + "30 1 * * *", []string{"2025-11-02T01:10:00-05:00", "2025-11-03T01:30:00-05:00"}},
		{"every hour", newYork + "30 * * * *", []string{"2025-11-02T01:00:00-04:00", "2025-11-02T01:30:00-04:00", "2025-11-02T01:30:00-05:00"}},
		{"end of a leap year", newYork + "0 12 * * *", []string{"2040-12-30T12:00:00-05:00", "2040-12-31T12:00:00-05:00", "2041-01-01T12:00:00-05:00"}},
		{"leap day", "0 0 29 2 *", []string{"2025-01-01T00:00:00Z", "2028-02-29T00:00:00Z"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			schedule, err := refresher.Parse(c.schedule)
			require.NoError(t, err)
			var last time.Time
			for i, text := range c.times {
				at, err := time.Parse(time.RFC3339, text)
				require.NoError(t, err)
				if i > 0 {
					require.Equal(t, at.UTC(), schedule.Next(last).UTC())
				}
				last = at
			}
		})
	}
}

var badSchedules = map[string]string{
	"0 0 30 2 *":                  "never comes",
	", * * * * *":                 "empty field",
	"CRON_TZ=UTC":                 "five or six fields",
	"TZ=UTC TZ=UTC":               "five or six fields",
	"CRON_TZ=Mars/Gale * * * * *": "unknown time zone",
	"CRON_TZ=Local * * * * *":     "unknown time zone",
	"* * * *":                     "five or six fields",
	"61 * * * *":                  "above maximum",
	"@every 0s":                   "whole number of seconds",
	"@every 1500ms":               "whole number of seconds",
	"@every":                      "whole number of seconds",
}

func TestBadSchedules(t *testing.T) {
	for text, expected := range badSchedules {
		_, err := refresher.Parse(text)
		assert.ErrorContains(t, err, expected, text)
	}
}

func FuzzParse(f *testing.F) {
	for text := range badSchedules {
		f.Add(text)
	}
	f.Add("TZ=Australia/Lord_Howe 0 15 2 * * 0")
	f.Fuzz(func(t *testing.T, text string) {
		if schedule, err := refresher.Parse(text); err == nil {
			from := time.Date(2025, 10, 4, 0, 0, 0, 0, time.UTC)
			require.True(t, schedule.Next(from).After(from))
		}
	})
}
