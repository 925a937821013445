// Package excerpt keeps input of any length from flooding an error, a log line or an event.
package excerpt

import (
	"fmt"
	"unicode/utf8"
)

const (
	longestWhole = 2048 // room for the longest key, and a sentence about it
	keptEachEnd  = 150
)

// Of returns s or, if that is long, its two ends and how much lay between them.
// It quotes nothing.
func Of(s string) string {
	if len(s) <= longestWhole {
		return s
	}
	from, to := runeStart(s, keptEachEnd), runeStart(s, len(s)-keptEachEnd)
	return fmt.Sprintf("%s[%d bytes left out]%s", s[:from], to-from, s[to:])
}

// runeStart returns where the character at i begins, or i if s is not text there.
func runeStart(s string, i int) int {
	for back := range utf8.UTFMax {
		if utf8.RuneStart(s[i-back]) {
			return i - back
		}
	}
	return i
}
