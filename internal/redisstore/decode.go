package redisstore

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/leasehold/leasehold/internal/store"
)

// decode reads op's share of the script's reply, which lua/verbs.lua describes.
func decode(op *store.Op, reply any) (r store.Result, noMSETEX bool) {
	if op.Verb == store.Line {
		return decodeLine(reply), false
	}
	valid := true
	keyAt := func(position int64) string {
		if position < 1 || position > int64(len(op.Keys)) {
			valid = false
			return ""
		}
		return op.Keys[position-1]
	}

	var listed []string
	number, isNumber := reply.(int64)
	if !isNumber {
		fields, _ := reply.([]any)
		valid = len(fields) > 1
		number = element[int64](fields, 0)
		for _, entry := range element[[]any](fields, 1) {
			h, _ := entry.([]any)
			r.Holders = append(r.Holders, newHolder(keyAt(element[int64](h, 0)), h))
		}
		flags := element[string](fields, 2)
		noMSETEX = strings.Contains(flags, "s")
		r.Standing = store.Standing{
			Ticket: store.Ticket(element[int64](fields, 3)), Moves: int(element[int64](fields, 4)),
			First: strings.Contains(flags, "f"), Handed: strings.Contains(flags, "h"), Lapsed: strings.Contains(flags, "l"),
		}
		positions := element[[]any](fields, 5)
		for i := range positions {
			listed = append(listed, keyAt(element[int64](positions, i)))
		}
	}

	switch op.Verb {
	case store.Take, store.TakeSome:
		r.Fence, r.Taken = number, listed
		valid = valid && (number > 0) != (len(r.Holders) > 0)
	case store.Swap:
		if r.Fence, r.Missing = number, listed; listed != nil {
			r.Gone = listed[0]
		}
		valid = valid && (number > 0) != (listed != nil)
	case store.Renew, store.Release:
		if number != 0 {
			r.Gone, r.Missing = keyAt(number), listed
		}
	case drawVerb, judgeVerb: // the number is for the Store alone
		r.Fence = number
	case store.Wants:
		r.Wanted = number != 0
	}
	if !valid {
		return store.Result{Err: &store.Failure{Err: errors.New("the script's reply is malformed")}}, false
	}
	return r, noMSETEX
}

func decodeLine(reply any) (r store.Result) {
	waiters, _ := reply.([]any)
	for i := range waiters {
		fields := element[[]any](waiters, i)
		w := store.Waiter{Waited: max(time.Duration(element[int64](fields, 0))*time.Microsecond, 0)}
		if words := strings.SplitN(element[string](fields, 1), " ", 5); len(words) == 5 { // client, key count, TTL, token, owner
			w.KeyCount, _ = strconv.Atoi(words[1])
			w.Owner, _, _ = strings.Cut(words[4], "\n")
		}
		r.Waiters = append(r.Waiters, w)
	}
	return r
}

func newHolder(key string, fields []any) store.Holder {
	ms, kind, text, permits := element[int64](fields, 1), element[string](fields, 2), element[string](fields, 3), element[int64](fields, 4)
	h := store.Holder{Key: key, TTL: time.Duration(min(ms, math.MaxInt64/int64(time.Millisecond))) * time.Millisecond}
	switch kind {
	case "reserved":
		h.ReservedBy = store.Entry(text)
	case "string", "unfinished":
		switch value, ours := store.ParseValue(text); {
		case permits > 0:
			h.Token, h.Owner, _ = strings.Cut(text, " ")
			h.Permits = int(min(permits, store.AnyNumber))
		case ours && ms >= 0: // a value with no expiry is someone's data, however it begins
			h.Token, h.Owner = value.Token(), value.Owner()
		default:
			h.Foreign = text
		}
		h.Unfinished = kind == "unfinished" && h.Token != ""
	default:
		h.Type = kind
	}
	return h
}

// element returns values[i] if it is there and is a T, and else the zero T.
func element[T any](values []any, i int) (value T) {
	if i < len(values) {
		value, _ = values[i].(T)
	}
	return value
}
