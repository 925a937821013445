package protocol

import "strings"

const slotCount = 16384

// Slot returns the Redis Cluster hash slot of a key, as CLUSTER KEYSLOT does.
func Slot(key string) int {
	if tag, ok := hashTag(key); ok {
		key = tag
	}
	return int(crc16(0, key)) % slotCount
}

// hashTag returns what lies between the first "{" and the next "}", if that
// is not empty.
func hashTag(key string) (string, bool) {
	_, rest, _ := strings.Cut(key, "{")
	tag, _, closed := strings.Cut(rest, "}")
	return tag, closed && tag != ""
}

// crc16 continues a CRC-16/XMODEM checksum (polynomial 0x1021) over s.
func crc16[S string | []byte](crc uint16, s S) uint16 {
	for i := range len(s) {
		x := crc>>8 ^ uint16(s[i])
		x ^= x >> 4
		crc = crc<<8 ^ x<<12 ^ x<<5 ^ x
	}
	return crc
}
