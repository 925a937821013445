package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/term"
)

// say writes one line to standard error.
func say(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "leasehold:", printable(fmt.Sprintf(format, args...)))
}

// emit writes a command's result to standard output.
func emit(text string) error {
	if _, err := os.Stdout.WriteString(text); err != nil {
		return &exit{code: exitFailure, message: err.Error()}
	}
	return nil
}

// describe returns err's text, without the arguments that Redis echoes for an
// unknown command: those of AUTH are the password.
func describe(err error) string {
	text, _, _ := strings.Cut(err.Error(), ", with args beginning with")
	return printable(strings.TrimPrefix(text, "lease: "))
}

// printable quotes s if a terminal could take any of it for a command.
func printable(s string) string {
	if !utf8.ValidString(s) || strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(s)
	}
	return s
}

// cell also quotes what would be ambiguous in a column of a table.
func cell(s string) string {
	if strings.ContainsAny(s, ` "`) {
		return strconv.Quote(s)
	}
	return printable(s)
}

func timeLeft(ttl time.Duration) string {
	switch {
	case ttl < 0:
		return "no expiry"
	case ttl < time.Second:
		return ttl.String()
	}
	return ttl.Round(time.Second).String()
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }
