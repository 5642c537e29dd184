package cache_test

import (
	"database/sql"
	"testing"
	"time"
	"uuid"

	"github.com/stretchr/testify/require"

	"github.com/freshet-cache/freshet/cache"
	"github.com/freshet-cache/freshet/internal/testing/fixture"
)

func TestGoValuesFormatAsKeysThatChangesEvict(t *testing.T) {
	t.Parallel()
	token := uuid.MustParse("123e4567-e89b-12d3-a456-426614174000")
	d := newDeployment(t, fixture.Options{Schema: `
CREATE TABLE events (day DATE PRIMARY KEY, at DATETIME UNIQUE, token CHAR(36) UNIQUE, name TEXT);
INSERT INTO events VALUES ('2024-03-01', '2024-03-01', '` + token.String() + `', 'old')`, Config: `
caches:
  day: {key: "day:{day}", table: events, store: json, columns: [name], second_pass: 0s, local: true}
  at: {key: "at:{at}", table: events, store: json, columns: [name], second_pass: 0s}
  token: {key: "token:{token}", table: events, store: json, columns: [token, name], second_pass: 0s}`})
	d.StartWorker()
	client, midnight := d.openClient(), time.Date(2024, 3, 1, 0, 0, 0, 0, time.UTC)
	for _, expected := range []string{"old", "new"} {
		d.Exec("UPDATE events SET name = '" + expected + "'")
		require.NoError(t, client.Sync(t.Context()))
		for cacheName, params := range map[string][]any{
			"day":   {midnight, &midnight, sql.NullTime{Time: midnight, Valid: true}, time.Date(2024, 3, 1, 0, 0, 0, 0, time.FixedZone("", 9*3600))},
			"at":    {midnight, midnight.In(time.FixedZone("", -3600))},
			"token": {token, new(token.String())},
		} {
			for _, param := range params {
				require.Equal(t, expected, getName(t, requireCache[Product](t, client, cacheName), param), "%s: %#v", cacheName, param)
			}
		}
	}
	require.Len(t, d.FilterCachedKeys("day:2024-03-01", "at:2024-03-01 00:00:00", "token:"+token.String()), 3)
	_, err := requireCache[Product](t, client, "day").Get(t.Context(), sql.NullTime{})
	require.ErrorAs(t, err, new(*cache.ParamError))
}
