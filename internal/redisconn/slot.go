package redisconn

import (
	"strconv"
	"strings"
	"sync"
)

// SlotCount is the number of hash slots in a Redis cluster.
const SlotCount = 16384

// GetHashTag returns the part of a key that decides its cluster slot.
func GetHashTag(key string) string {
	if _, rest, ok := strings.Cut(key, "{"); ok {
		if tag, _, ok := strings.Cut(rest, "}"); ok && tag != "" {
			return tag
		}
	}
	return key
}

// crcTable is for CRC-16/XMODEM, which Redis Cluster hashes keys with.
var crcTable = func() (table [256]uint16) {
	for i := range table {
		crc := uint16(i) << 8
		for range 8 {
			crc = crc<<1 ^ 0x1021*(crc>>15)
		}
		table[i] = crc
	}
	return table
}()

// GetSlot returns the cluster slot of key.
func GetSlot(key string) int {
	var crc uint16
	for _, b := range []byte(GetHashTag(key)) {
		crc = crc<<8 ^ crcTable[byte(crc>>8)^b]
	}
	return int(crc) % SlotCount
}

// GetSlotTag returns a hash tag for slot: the smallest decimal number that hashes to it.
func GetSlotTag(slot int) string { return strconv.Itoa(int(slotTags()[slot])) }

var slotTags = sync.OnceValue(func() *[SlotCount]int32 {
	var tags [SlotCount]int32
	var found [SlotCount]bool
	for n, remaining := 0, SlotCount; remaining > 0; n++ {
		if slot := GetSlot(strconv.Itoa(n)); !found[slot] {
			tags[slot], found[slot] = int32(n), true
			remaining--
		}
	}
	return &tags
})
