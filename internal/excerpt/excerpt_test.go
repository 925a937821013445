package excerpt

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestOnlyLongTextIsShortenedAndKeepsBothEnds(t *testing.T) {
	if whole := strings.Repeat("k", longestWhole); Of(whole) != whole {
		t.Error("text of the longest length was changed")
	}
	for _, filler := range []string{"k", "é", "語", "😀", "\x80"} {
		long := "start" + strings.Repeat(filler, longestWhole) + "end"
		got := Of(long)
		if len(got) > 400 || !strings.HasPrefix(got, "start") || !strings.HasSuffix(got, "end") || !strings.Contains(got, "bytes left out") {
			t.Errorf("got %q", got)
		}
		if utf8.ValidString(long) && !utf8.ValidString(got) {
			t.Errorf("a character was cut: %q", got)
		}
	}
}
