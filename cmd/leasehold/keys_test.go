package main

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"

	"github.com/leasehold/leasehold/internal/testkit/testredis"
)

func asUTF16(t *testing.T, order unicode.Endianness, text string) string {
	t.Helper()
	encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
	must(t, err)
	return encoded
}

func TestAKeyFileGivesTheSameKeysHoweverItWasSaved(t *testing.T) {
	const clean = "row:1\nrow é\nrow:3\n"
	utf16 := func(order unicode.Endianness) string {
		return asUTF16(t, order, strings.ReplaceAll(clean, "\n", "\r\n"))
	}
	for name, text := range map[string]string{
		"clean":                        clean,
		"no final newline":             strings.TrimSpace(clean),
		"CRLF":                         strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                           strings.ReplaceAll(clean, "\n", "\r"),
		"byte-order marks":             "\uFEFFrow:1\n\uFEFFrow é\nrow:3\n",
		"blanks":                       "\n  row:1\t\n \n\nrow é\u00a0\n row:3 \n\n",
		"UTF-16LE":                     utf16(unicode.LittleEndian),
		"UTF-16 with no final newline": strings.TrimSuffix(utf16(unicode.LittleEndian), "\r\x00\n\x00"),
		"UTF-16BE":                     utf16(unicode.BigEndian),
	} {
		keys, err := new(keyReader).read(strings.NewReader(text))
		if err != nil || !slices.Equal(keys, []string{"row:1", "row é", "row:3"}) {
			t.Errorf("%s: %q, %v", name, keys, err)
		}
	}
}

func TestAKeyFileThatWouldLockOtherKeysIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"a\r\n\r\nrow \xe9\r\n":            "line 3: it is not UTF-8",
		"\uFEFFa\nrow \xc3":                "line 2: it is not UTF-8",
		"a\nb\uFEFFc\n":                    "line 2: it has a byte-order mark inside",
		"a\x00\n\x00":                      "line 1: it is not UTF-8",
		"a\n" + strings.Repeat("x", 1025):  "line 2: it is longer",
		"a\n" + strings.Repeat("x", 1<<17): "line 2: it is longer",
		strings.Repeat("a\n", maxKeys+1):   "1,000,000 keys",
	} {
		if _, err := new(keyReader).read(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// An endless reader repeats its text, which is long enough to be quick.
type endless struct {
	text string
	at   int
}

func (e *endless) Read(p []byte) (int, error) {
	n := copy(p, e.text[e.at:])
	e.at = (e.at + n) % len(e.text)
	return n, nil
}

func TestEndlessKeysAreRefusedByALimitThatIsNamed(t *testing.T) {
	t.Parallel()
	s := testredis.Mini(t)
	for text, limit := range map[string]string{
		"\n":                             "10,000,000 lines",
		"same\n":                         "1,000,000 keys",
		strings.Repeat("k", 1024) + "\n": "256 MiB",
		"k":                              "1,024 bytes",
	} {
		p := tool(t, s.URL(), "run", "--keys-from", "-", "--", binary)
		p.Stdin = &endless{text: strings.Repeat(text, 1<<16/len(text))}
		p.expect(64, limit)
	}
}

func TestKeyFilesShareTheirLimits(t *testing.T) {
	for want, reader := range map[error]*keyReader{errTooManyLines: {lines: maxLines - 1}, errTooMuchText: {textBytes: maxText - 1}} {
		_, err := reader.read(strings.NewReader("a\n"))
		must(t, err)
		if _, err := reader.read(strings.NewReader("b\n")); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

func TestACutOrMixedUTF16FileIsRefusedByItsLine(t *testing.T) {
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		const twoRows = "row1\r\nrow2\r\n"
		whole, emoji := asUTF16(t, order, twoRows), asUTF16(t, order, twoRows+"row😀")
		for name, text := range map[string]string{
			"cut in a character":             emoji[:len(whole)+3],
			"cut in a surrogate pair":        emoji[:len(emoji)-2],
			"half a pair in the middle":      emoji[:len(emoji)-2] + whole[2:],
			"an odd number of bytes added":   whole + "row3\n",
			"an even number of bytes added":  whole + "row34\n",
			"lines with CRLF added":          whole + "row3\r\nrow4\r\n",
			"UTF-8 between two UTF-16 files": whole + "row34\n" + whole,
			"the other byte order added":     whole + asUTF16(t, !order, "row3\n"),
			"UTF-16 added to UTF-8":          twoRows + whole,
		} {
			keys, err := new(keyReader).read(iotest.OneByteReader(strings.NewReader(text)))
			if err == nil || !strings.HasPrefix(err.Error(), "line 3: ") {
				t.Errorf("%s, little-endian %v: %q, %v", name, order, keys, err)
			}
		}
	}
}

func TestUnusualTextIsNotTakenForDamage(t *testing.T) {
	for text, key := range map[string]string{
		"row\uFFFD\n": "row\uFFFD",
		asUTF16(t, unicode.LittleEndian, "潲ਊ😀\n"): "潲ਊ😀",
		asUTF16(t, unicode.BigEndian, "上\n"):      "上",
	} {
		if keys, err := new(keyReader).read(strings.NewReader(text)); err != nil || !slices.Equal(keys, []string{key}) {
			t.Errorf("%q: %q, %v", key, keys, err)
		}
	}
}
