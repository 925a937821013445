package main

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestAKeyFileGivesTheSameKeysHoweverItWasSaved(t *testing.T) {
	const clean = "row:1\nrow é\nrow:3\n"
	utf16 := func(order unicode.Endianness) string {
		text, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, "\n", "\r\n"))
		must(t, err)
		return text
	}
	for name, text := range map[string]string{
		"clean":            clean,
		"no final newline": strings.TrimSpace(clean),
		"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(clean, "\n", "\r"),
		"byte-order marks": "\uFEFFrow:1\n\uFEFFrow é\nrow:3\n",
		"blanks":           "\n  row:1\t\n \n\nrow é\u00a0\n row:3 \n\n",
		"UTF-16LE":         utf16(unicode.LittleEndian),
		"UTF-16BE":         utf16(unicode.BigEndian),
	} {
		keys, err := readKeys(strings.NewReader(text))
		if err != nil || !slices.Equal(keys, []string{"row:1", "row é", "row:3"}) {
			t.Errorf("%s: %q, %v", name, keys, err)
		}
	}
}

func TestAKeyFileThatWouldLockOtherKeysIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"a\r\n\r\nrow \xe9\r\n":            "line 3: it is not UTF-8",
		"a\x00\n\x00":                      "line 1: it is not UTF-8",
		"a\n" + strings.Repeat("x", 1025):  "line 2: it is longer",
		"a\n" + strings.Repeat("x", 1<<17): "line 2: it is longer",
		strings.Repeat("a\n", maxKeys+1):   "1,000,000 keys",
	} {
		if _, err := readKeys(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
