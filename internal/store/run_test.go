package store

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/leasehold/leasehold/internal/testkit/faultproxy"
	"github.com/leasehold/leasehold/internal/testkit/simnet"
)

func isScript(command []string) bool { return strings.HasPrefix(command[0], "eval") }

// halfMoved refuses every script of several keys.
func halfMoved(command []string) faultproxy.Verdict {
	if isScript(command) && command[2] != "1" {
		return faultproxy.Verdict{Error: "TRYAGAIN Multiple keys request during rehashing of slot"}
	}
	return faultproxy.Verdict{}
}

// calls matches a verb's script, by its digest or by its source.
func calls(command []string, verb string) bool {
	return isScript(command) && (command[1] == SHA(verb) || command[1] == Source(verb))
}

// refusing answers one verb's script with an error, for a command that names key.
func refusing(verb, key, text string) faultproxy.Rule {
	return func(command []string) faultproxy.Verdict {
		if calls(command, verb) && slices.Contains(command, key) {
			return faultproxy.Verdict{Error: text}
		}
		return faultproxy.Verdict{}
	}
}

func TestOnlyAFailedTakeWithdrawsTheOtherParts(t *testing.T) {
	withServer(t, simnet.Config{}, func(server *rig) {
		r := server.connect("")
		r.hold("0")
		var keys []string
		for i := range 30 * PartKeys { // more than can leave at once
			keys = append(keys, strconv.Itoa(i))
		}
		parts, take := r.store.Split(keys), newTake()
		taken := r.store.Take(r.Context(), noLimit, take, parts)
		if last := taken[len(parts)-1]; taken[0].Holders == nil || !errors.Is(last.Err, ErrWithdrawn) {
			r.Errorf("the first part met %v, and the last ended with %v", taken[0].Holders, last.Err)
		}
		for _, result := range r.store.Release(r.Context(), noLimit, ReleaseRequest{Value: take.Value}, parts) {
			r.must(result.Err)
		}
	})
}

func TestShortfallSpoilsOnlyWhatWasWritten(t *testing.T) {
	withServer(t, simnet.Config{}, func(server *rig) {
		r := server.connect("")
		ours := newTake()
		r.take(ours, "abcd")
		r.server.Erase("b")
		r.server.Node(0).StallReplica(time.Hour)
		wantSpoiled := func(verb string, err error, fence int64) {
			if err == nil || !MayPass(err) || !MayHaveRun(err) || WorthRepeating(err) || fence != 0 {
				r.Errorf("%s ended with %v and the fence %d", verb, err, fence)
			}
		}
		claim := Claim{Value: NewValue("test"), TTL: scriptTTL, Replicas: 1}
		taken := r.store.Take(r.Context(), noLimit, TakeRequest{Claim: claim}, r.parts("x"))[0]
		wantSpoiled("take", taken.Err, taken.Fence)
		some := r.store.TakeSome(r.Context(), noLimit, TakeSomeRequest{Claim: claim, Limit: 1}, r.parts("y"))[0]
		wantSpoiled("takesome", some.Err, some.Fence)
		swapped := r.store.Swap(r.Context(), noLimit, SwapRequest{Claim: claim, Former: ours.Value}, r.parts("c"))[0]
		wantSpoiled("swap", swapped.Err, swapped.Fence)
		wantSpoiled("confirm", r.store.Confirm(r.Context(), noLimit, ConfirmRequest{Claim: claim, Fence: 1}, r.parts("x"))[0].Err, 0)

		ours.Replicas = 1
		wantSpoiled("renew", r.tryRenew(ours.Claim, r.parts("d")[0]).Err, 0)
		renewed := r.tryRenew(ours.Claim, r.parts("ab")[0])
		if wantSpoiled("renew", renewed.Err, 0); !slices.Equal(renewed.Missing, []string{"b"}) {
			r.Errorf("the spoiled renewal misses %q", renewed.Missing)
		}
		if r.take(TakeRequest{Claim: claim}, "a").Holders == nil {
			r.Error("the held key is not refused")
		}
	})
}

func TestPlainClientIsToldThatItMetACluster(t *testing.T) {
	for _, redirection := range []string{"MOVED 1 127.0.0.1:7001", "ASK 1 127.0.0.1:7001"} {
		withServer(t, simnet.Config{}, func(server *rig) {
			r := server.connect("", refusing("take", "a", redirection))
			if err := r.store.Take(r.Context(), noLimit, newTake(), r.parts("a"))[0].Err; !errors.Is(err, ErrClusterNode) {
				r.Errorf("the take ended with %v", err)
			}
		})
	}
}

func TestEveryVerbWorksInAHalfMovedSlot(t *testing.T) {
	withServer(t, simnet.Config{}, func(server *rig) {
		r := server.connect("", halfMoved)
		ours, next := newTake(), newTake()
		granted := r.take(ours, "abc")
		if granted.Fence == 0 || !granted.Standing.Bypassed {
			r.Fatalf("the take ended as %+v", granted)
		}
		if refused := r.take(newWaiter("cd", 8), "cd"); len(refused.Holders) != 1 || refused.Standing.Ticket != 0 {
			r.Errorf("a rival's take ended as %+v", refused)
		}
		r.wantFree("d")

		for service, held := range map[Service]int{WakeForAll: 1, WakeForAny: 0} {
			checkIn := CheckInRequest{Value: next.Value, Place: Place{Service: service}, Life: time.Second}
			if got := r.store.CheckIn(r.Context(), noLimit, checkIn, r.parts("cd"))[0]; len(got.Holders) != held || got.Standing.Ticket != 0 {
				r.Errorf("the check-in of a waiter of kind %c ended as %+v", service, got)
			}
		}

		r.confirm(ours.Claim, farAhead, "abc")
		if asked := r.store.TakeSome(r.Context(), noLimit, TakeSomeRequest{Claim: newTake().Claim}, r.parts("cdef"))[0]; !asked.Vacant {
			r.Errorf("TakeSome with a limit of 0 ended as %+v", asked)
		}
		some := r.store.TakeSome(r.Context(), noLimit, TakeSomeRequest{Claim: next.Claim, Limit: 2}, r.parts("cdef"))[0]
		if strings.Join(some.Taken, "") != "de" || some.Fence <= farAhead {
			r.Errorf("TakeSome ended as %+v", some)
		}
		swapped := r.store.Swap(r.Context(), noLimit, SwapRequest{Claim: next.Claim, Former: ours.Value}, r.parts("abc"))[0]
		if r.wantHeld("abcde", next, 0); swapped.Fence <= some.Fence {
			r.Errorf("the swap ended as %+v", swapped)
		}

		r.server.Erase("b")
		if missing := r.renew(next.Claim, "abc"); missing != "b" {
			r.Errorf("the renewal misses %q", missing)
		}
		if gone := r.release(ReleaseRequest{Value: next.Value}, "abc"); gone != "b" {
			r.Errorf("the release finds %q gone", gone)
		}
		r.wantFree("abc")
	})
}

func TestReceiptOutlastsAMoveAndAMinimumHold(t *testing.T) {
	for _, erased := range []string{"", "b"} {
		withServer(t, simnet.Config{}, func(server *rig) {
			var moving atomic.Bool
			r := server.connect("", func(command []string) faultproxy.Verdict {
				if moving.Load() {
					return halfMoved(command)
				}
				return faultproxy.Verdict{}
			})
			take, receipt := newTake(), r.store.IssueReceipt()
			r.take(take, "ab")
			r.server.Erase(erased)
			moving.Store(true)
			retire := RetireRequest{Value: take.Value, Retired: NewValue("test"), For: time.Second, Receipt: receipt}
			verdicts := []string{r.store.Retire(r.Context(), noLimit, retire, r.parts("ab"))[0].Gone}
			for _, still := range []bool{true, false} {
				moving.Store(still)
				verdicts = append(verdicts, r.release(ReleaseRequest{Value: take.Value, Receipt: receipt}, "ab"))
			}
			if !slices.Equal(verdicts, []string{erased, erased, erased}) {
				r.Errorf("%q was erased, and the verdicts are %q", erased, verdicts)
			}
		})
	}
}

func TestTakeThatFailsAfterWritingAKeySaysSo(t *testing.T) {
	for verb, key := range map[string]string{"takesome": "b", "drawfence": HelperMark + "fence"} {
		withServer(t, simnet.Config{}, func(server *rig) {
			r := server.connect("", halfMoved, refusing(verb, key, "LOADING Redis is loading"))
			got := r.store.Take(r.Context(), noLimit, newTake(), r.parts("ab"))[0]
			if got.Err == nil || !MayHaveRun(got.Err) || got.Fence != 0 {
				r.Errorf("when %s fails, the take ends as %+v", verb, got)
			}
		})
	}
}

// Whenever the time runs out, a take either says that it wrote nothing, or says when it can no longer write.
func TestTakeThatIsCutShortKeyByKeyWritesNothingUnannounced(t *testing.T) {
	const latency = 10 * time.Millisecond
	for patience := latency / 2; patience < 10*latency; patience += latency {
		withServer(t, simnet.Config{Latency: latency}, func(server *rig) {
			r := server.connect("", halfMoved)
			r.hold("yz") // loads the scripts
			take, by := newTake(), time.Now().Add(patience)
			got := r.store.Take(r.Context(), by, take, r.parts("ab"))[0]
			if time.Now().After(by) || errors.Is(got.Err, context.DeadlineExceeded) {
				r.Errorf("after %v it is %v late, with %v", patience, time.Since(by), got.Err)
			}
			if over := OnItsWay(got.Err); over != nil {
				<-over
			}
			written := len(r.server.Keys())
			time.Sleep(time.Second)
			if len(r.server.Keys()) != written {
				r.Errorf("after %v it wrote a key once it was over", patience)
			}
			if got.Err != nil && !MayHaveRun(got.Err) {
				r.wantFree("ab")
			}
		})
	}
}

func TestHalfMovedRenewalDelaysNoOther(t *testing.T) {
	withServer(t, simnet.Config{Cluster: true}, func(server *rig) {
		r := server.connect("", func(command []string) faultproxy.Verdict {
			if slices.Contains(command, "a") && calls(command, "renew") {
				return halfMoved(command)
			}
			return faultproxy.Verdict{}
		})
		take := newTake()
		r.store.Take(r.Context(), noLimit, take, r.parts("ab"))
		r.renew(take.Claim, "b") // loads the script
		var renewals []Renewal
		var sent atomic.Int32
		var ended [2]time.Time
		for i, part := range r.parts("ab") {
			renewals = append(renewals, Renewal{Claim: take.Claim, Part: part, Sent: func() { sent.Add(1) }, Done: func(result RenewResult) {
				if ended[i] = time.Now(); result.Err != nil || result.Missing != nil {
					r.Errorf("%q ended as %+v", part.Keys, result)
				}
			}})
		}
		r.store.Renew(r.Context(), renewals)
		if !ended[1].Before(ended[0]) || sent.Load() != 2 {
			r.Errorf("%d were sent, and they ended at %v", sent.Load(), ended)
		}
	})
}

func TestEndpointWithSlotsIsLearnedOnceAndSharesThePlainCounter(t *testing.T) {
	withServer(t, simnet.Config{}, func(server *rig) {
		plain, r := server.connect(""), server.connect("", faultproxy.OneSlot)
		earlier := newTake()
		plain.take(earlier, "xy")
		plain.confirm(earlier.Claim, farAhead, "xy")

		unsplit := r.parts("xy")
		if err := r.store.Take(r.Context(), noLimit, newTake(), r.parts("ab"))[0].Err; !errors.Is(err, ErrSplitAgain) {
			r.Fatalf("the first take ended with %v", err)
		}
		r.wantFree("ab")
		fence := r.take(newTake(), "a").Fence
		if next := plain.take(newTake(), "c").Fence; fence <= farAhead || next <= fence {
			r.Errorf("the fences %d and %d follow %d", fence, next, int64(farAhead))
		}
		r.must(r.tryRenew(earlier.Claim, unsplit[0]).Err)
		r.must(r.store.Release(r.Context(), noLimit, ReleaseRequest{Value: earlier.Value}, unsplit)[0].Err)
		r.wantFree("xy")
	})
}

func TestReceiptsReuseTheirBoxesUnderNewSerials(t *testing.T) {
	var s Store
	first, second := s.IssueReceipt(), s.IssueReceipt()
	s.RecycleReceipt(first)
	if third := s.IssueReceipt(); first.Box == second.Box || third.Box != first.Box || third.Serial <= first.Serial {
		t.Errorf("the receipts are %v, %v and %v", first, second, third)
	}
}

func TestOnlyAnUndeclaredKeysRefusalPassesForNoLines(t *testing.T) {
	withServer(t, simnet.Config{}, func(server *rig) {
		r := server.connect("", faultproxy.InScripts("local function refusal(command) return command == 'ZADD' and 'no room' end"))
		r.hold("k")
		if got := r.store.Take(r.Context(), noLimit, newWaiter("k", 0), r.parts("k"))[0]; got.Err == nil {
			r.Errorf("a waiter that could not join ended as %+v", got)
		}
	})
}

func TestGrantKeyByKeySaysThatItsFenceCameLater(t *testing.T) {
	withServer(t, simnet.Config{}, func(server *rig) {
		if got := server.connect("", halfMoved).take(newTake(), "ab"); got.Fence == 0 || !got.FencedLater {
			t.Errorf("the take ended as %+v", got)
		}
	})
}

func TestTakeThatLosesARaceKeyByKeyGivesItsKeysBack(t *testing.T) {
	withServer(t, simnet.Config{}, func(server *rig) {
		r := server.connect("", halfMoved, func(command []string) faultproxy.Verdict {
			if calls(command, "takesome") { // after the take has seen the key free
				_, _ = server.server.Do("SET", "b", "rival")
			}
			return faultproxy.Verdict{}
		})
		if got := r.take(newTake(), "abc"); got.Fence != 0 || len(got.Holders) != 1 {
			r.Errorf("the take ended as %+v", got)
		}
		r.wantFree("ac")
	})
}

// Its copy's reply would hide that it is still on its way, and its token would be used again.
func TestReleaseWithNoReceiptIsNeverRepeatedUnseen(t *testing.T) {
	part := Part{Keys: []string{"k"}}
	for receipt, want := range map[Receipt]bool{{}: false, {Box: 1, Serial: 1}: true} {
		if got := (ReleaseRequest{Receipt: receipt}).task(part, "").Repeatable; got != want {
			t.Errorf("with the receipt %v, repeatable is %v", receipt, got)
		}
	}
}
