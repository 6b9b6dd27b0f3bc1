package idemtoken

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// How long the caller waits for a complete or a release to be recorded. After that it goes on in the background.
	callerWaits   = 2 * time.Second
	keepTryingFor = time.Minute
	// How long a claim that was given up is repeated, to learn whether it was granted.
	withdrawFor = 2 * time.Second
	// The service's default limit. It may hang up on a larger body before its 413 can be read.
	largeResultBytes = 1 << 20
)

// reports holds a context for each task in the background. It ends when the task does.
var reports sync.Map

// Flush waits for the completions and releases that are still being tried in the background. Call it before the program
// exits, and where the process may be frozen after its reply.
func Flush() {
	reports.Range(func(running, _ any) bool {
		<-running.(context.Context).Done()
		return true
	})
}

// hold is one attempt's grant, from its claim until it is settled.
type hold struct {
	place
	client                        Client
	attempt                       string
	isRecorded, isLost, hasResult atomic.Bool
}

func newHold(c Client, op Operation) (*hold, error) {
	at, err := op.place()
	if err != nil {
		return nil, err
	}
	// The attempt is made outside the retry loop: after a lost reply, the same attempt gets its grant back.
	attempt := make([]byte, 16)
	_, err = rand.Read(attempt)
	return &hold{place: at, client: c.withDefaults(), attempt: hex.EncodeToString(attempt)}, err
}

// holder adds the fields that name this attempt.
func (h *hold) holder(body fields) fields {
	return body.with(h.identity).with(fields{"attempt": h.attempt})
}

// String goes into logs, so it has no subject, token or key.
func (h *hold) String() string {
	text, _ := json.Marshal(fields{"scope": h.identity["scope"], "attempt": h.attempt})
	return string(text)
}

func (h *hold) log(format string, values ...any) {
	log.Printf("idemtoken: %s: %s", fmt.Sprintf(format, values...), h)
}

func (h *hold) isGranted(r reply) bool { return r.State == "granted" && r.Attempt == h.attempt }

func (h *hold) claim(ctx context.Context, op Operation, canFind bool) (Grant, error) {
	fingerprint, err := op.fingerprint()
	if err != nil {
		return Grant{}, err
	}
	body := h.holder(fields{"fingerprint": fingerprint, "wait_ms": op.WaitMs, "lease_seconds": orNull(op.LeaseSeconds)})
	// Only a key can be recovered, and only find can tell whether its work was done.
	if canFind && op.Key != "" && op.RecoverAfterSeconds != 0 {
		body["recover_after_seconds"] = op.RecoverAfterSeconds
	}
	body = body.with(op.time())
	granted, err := h.client.call(ctx, h.claimPath, body, h.isGranted)
	var failure unavailable
	if errors.As(err, &failure) && !failure.isUnsent {
		inBackground(shorter(h.client.Deadline/10, time.Second), func() { h.withdraw(body) })
	}
	return granted.Grant, err
}

// withdraw frees the key of a claim that was given up. That claim may still be on its way, and a bare release could
// overtake it. So it is repeated first: once this attempt has held the grant and released it, a late claim is refused.
func (h *hold) withdraw(claim fields) {
	client := h.client
	client.Deadline = withdrawFor
	switch _, err := client.call(context.Background(), h.claimPath, claim.with(fields{"wait_ms": 0}), h.isGranted); {
	case err == nil:
		h.keepReporting("release", "released", nil)
	case errors.Is(err, ErrUnavailable):
		_, _ = client.post(context.Background(), h.family+"/release", h.holder(fields{}), callerWaits, hasState)
	}
}

func (h *hold) whileRenewing(op Operation, work func()) {
	running, workEnded := context.WithCancel(context.Background())
	defer workEnded()
	if op.LeaseSeconds > 0 && !op.NoRenew {
		go h.renew(running, op.LeaseSeconds)
	}
	work()
}

func (h *hold) renew(running context.Context, leaseSeconds int) {
	// Two renewals in a row can fail before the lease lapses.
	interval, body := time.Duration(leaseSeconds)*time.Second/3, h.holder(fields{"lease_seconds": leaseSeconds})
	for sleep(running, interval) == nil {
		_, err := h.client.post(context.Background(), h.claimPath, body, shorter(interval, h.client.Timeout), h.isGranted)
		// A refusal is final, and complete will meet it too.
		if err != nil && !errors.Is(err, ErrUnavailable) {
			return
		}
	}
}

func (h *hold) askIfCompleted() {
	if status, err := h.client.post(context.Background(), h.family+"/status", h.identity, callerWaits, hasState); err == nil {
		h.isLost.Store(status.Attempt != "" && status.Attempt != h.attempt)
		if status.State == "completed" {
			h.isRecorded.Store(true)
			h.hasResult.Store(status.Result != nil)
		} else if !h.isLost.Load() {
			h.log("the work has not committed a call of idemtoken.complete")
		}
	}
}

func (h *hold) release() { h.report("release", "released", nil) }

func (h *hold) report(verb, state string, result json.RawMessage) {
	inBackground(callerWaits, func() { h.keepReporting(verb, state, result) })
}

// inBackground waits a short while for a task, which outlives the caller's context.
func inBackground(wait time.Duration, task func()) {
	running, end := context.WithCancel(context.Background())
	reports.Store(running, nil)
	go func() {
		task()
		reports.Delete(running)
		end()
	}()
	_ = sleep(running, wait)
}

func (h *hold) keepReporting(verb, state string, result json.RawMessage) {
	deadline := time.Now().Add(keepTryingFor)
	dropResult := func(reason string) {
		result = nil
		h.hasResult.Store(false)
		h.log("duplicates get no result (%s)", reason)
	}
	for pause := firstPause; ; {
		body := h.holder(fields{})
		if result != nil {
			body["result"] = result
		}
		_, err := h.client.post(context.Background(), h.family+"/"+verb, body, h.client.Timeout, func(r reply) bool { return r.State == state })
		var refused *Refused
		switch isRefused := errors.As(err, &refused); {
		case err == nil:
			h.isRecorded.Store(true)
			if pause > firstPause {
				h.log("%s is now recorded", verb)
			}
			return
		case isRefused && result != nil && (refused.Code == "too_large" || refused.Code == "invalid_request"):
			dropResult(refused.Detail)
		case isRefused:
			h.isLost.Store(refused.Code == "not_holder")
			h.log("%s was refused (%s); reconcile this operation", verb, refused.Code)
			return
		case time.Now().After(deadline):
			h.log("%s failed (%v); reconcile this operation", verb, err)
			return
		default:
			if len(result) > largeResultBytes {
				dropResult("it is too large to send")
			}
			if pause == firstPause {
				h.log("%s failed (%v); trying again", verb, err)
			}
			time.Sleep(pause)
			pause = nextPause(pause)
		}
	}
}
