package keytext

import (
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"math"
	"math/big"
	"testing"
	"time"
	"uuid"

	"github.com/stretchr/testify/assert"
)

type (
	userID int32
	role   int
	amount struct{ cents *big.Int }
	node   struct{ next *node }
)

func (r role) Value() (driver.Value, error) { return []string{"member", "admin"}[r], nil }
func (a *amount) Value() (driver.Value, error) {
	return new(big.Rat).SetFrac(a.cents, big.NewInt(100)).FloatString(2), nil
}

func TestAppend(t *testing.T) {
	const uuidText = "123e4567-e89b-12d3-a456-426614174000"
	tokyoMidnight := time.Date(2024, 3, 1, 0, 0, 0, 0, time.FixedZone("", 9*3600))
	for _, c := range []struct {
		value        any
		timeFormat   TimeFormat
		expected     string
		expectedKind Kind
	}{
		{value: userID(-7), expected: "-7", expectedKind: Number},
		{value: new(uint64(math.MaxUint64)), expected: "18446744073709551615", expectedKind: Number},
		{value: float32(1.1), expected: "1.1", expectedKind: Number},
		{value: json.Number("1.50"), expected: "1.50", expectedKind: Number},
		{value: true, expected: "1", expectedKind: Bool},
		{value: []byte{0, 255}, expected: "00ff", expectedKind: Text},
		{value: uuid.MustParse(uuidText), expected: uuidText, expectedKind: Text},
		{value: role(1), expected: "admin", expectedKind: Text},
		{value: &amount{big.NewInt(150)}, expected: "1.50", expectedKind: Text},
		{value: sql.Null[int64]{V: 7, Valid: true}, expected: "7", expectedKind: Number},
		{value: tokyoMidnight, expected: "2024-02-29 15:00:00", expectedKind: Text},
		{value: tokyoMidnight, timeFormat: Date, expected: "2024-03-01", expectedKind: Text},
		{value: sql.NullTime{Time: tokyoMidnight, Valid: true}, timeFormat: Date, expected: "2024-03-01", expectedKind: Text},
		{value: new(time.Date(2024, 3, 1, 0, 0, 0, 0, time.Local)), timeFormat: Date, expected: "2024-03-01", expectedKind: Text},
		{value: tokyoMidnight.Add(9 * time.Hour), expected: "2024-03-01 00:00:00", expectedKind: Text},
		{value: tokyoMidnight.Add(9 * time.Hour), timeFormat: DateOrDateTime, expected: "2024-03-01", expectedKind: Text},
		{value: nil}, {value: []byte(nil)}, {value: (*int)(nil)}, {value: (*role)(nil)}, {value: sql.NullString{}},
	} {
		text, kind, err := Append(nil, c.value, c.timeFormat)
		assert.NoError(t, err)
		assert.Equal(t, c.expected, string(text), "%#v", c.value)
		assert.Equal(t, c.expectedKind, kind, "%#v", c.value)
	}
}

func TestAppendRejectsUnsupportedTypes(t *testing.T) {
	cycle := &node{}
	cycle.next = cycle
	for _, value := range []any{[]int{1}, struct{}{}, map[string]int{}, make(chan int), cycle} {
		_, _, err := Append(nil, value, DateTime)
		assert.ErrorContains(t, err, "unsupported type")
	}
}

func TestAppendDoesNotAllocate(t *testing.T) {
	id := userID(1000)
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		var buffer [32]byte
		id++
		_, _, _ = Append(buffer[:0], id, DateTime)
	}))
}
