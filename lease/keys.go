package lease

import "github.com/leasehold/leasehold/internal/protocol"

const (
	maxKeys      = 1_000_000
	maxKeyLength = 1024
)

// distinctKeys checks keys, and returns a copy without duplicates.
func distinctKeys(keys []string) ([]string, error) {
	if len(keys) == 0 {
		return nil, invalid("no keys: a call takes 1 to 1,000,000")
	}
	size := min(len(keys), maxKeys)
	distinct, seen := make([]string, 0, size), make(map[string]struct{}, size)
	for i, key := range keys {
		switch {
		case key == "" || len(key) > maxKeyLength:
			return nil, invalid("a key must have 1 to 1,024 bytes, and the one at index %d has %d", i, len(key))
		case protocol.IsHelperKey(key):
			return nil, invalid(`keys that begin with "~leasehold:" are reserved: %q`, key)
		}
		if seen[key] = struct{}{}; len(seen) > len(distinct) {
			distinct = append(distinct, key)
		}
		if len(distinct) > maxKeys {
			return nil, invalid("too many keys: a call takes 1 to 1,000,000")
		}
	}
	return distinct, nil
}
