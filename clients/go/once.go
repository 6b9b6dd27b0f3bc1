// Package idemtoken runs work once, through idemtoken.
//
//	idem := idemtoken.Client{URL: "http://127.0.0.1:8080"}
//	op := idemtoken.Operation{Scope: "checkout", Subject: userID, Token: token, WaitMs: 5000}
//	outcome, err := idemtoken.Once(ctx, idem, op, placeOrder, nil)
package idemtoken

import (
	"context"
	"errors"
	"fmt"
	"reflect"
)

const needsFind = "Pass find to look for the order. RecoverAfterSeconds needs a find, and is not sent without one."

// Grant is the permission to do the work. It has a Handle only on PostgreSQL.
type Grant struct {
	Fence    int64
	Takeover bool
	// Reason is "forgotten" if the store may have lost the record of this key.
	Reason string
	Handle string
}

// Outcome is the result of the work, and what the service knows of it.
type Outcome[T any] struct {
	Result   T
	Replayed bool
	// Recorded is false while the service has not confirmed the completion.
	Recorded bool
	// ResultKept is false if duplicates get the result only from find.
	ResultKept bool
}

// Once runs work and keeps its result as JSON, or returns the first run's result. find may be nil. It returns an
// earlier run's result from your own table, and whether there is one. ctx limits only the wait for the grant.
func Once[T any](
	ctx context.Context, c Client, op Operation, work func(Grant) (T, error), find func() (T, bool, error),
) (outcome Outcome[T], err error) {
	defer func() {
		if errors.Is(err, ErrNoEffect) {
			err = ofInnerStep{err}
		}
	}()
	if err = refuseDeferred(reflect.TypeOf(outcome.Result)); err != nil {
		return outcome, err
	}
	h, err := newHold(c, op)
	if err != nil {
		return answerRefusal(err, find)
	}
	grant, err := h.claim(ctx, op, find != nil)
	switch {
	case err != nil:
		return answerRefusal(err, find)
	case grant.Reason == "forgotten" && find == nil:
		h.release()
		detail := "The store may have forgotten this key, so the work may have been done. " + needsFind
		return outcome, &Refused{Status: 410, Code: "key_forgotten", Reason: "forgotten", Detail: detail}
	case op.CompletesInTransaction && grant.Handle == "":
		h.release()
		return outcome, errors.New("the grant has no handle: to complete in a transaction, idemtoken must use PostgreSQL")
	}

	if outcome, err = findOrWork(h, op, find, func() (T, error) { return work(grant) }); err != nil {
		return outcome, err
	}
	kept, reason := storedForm(outcome.Result)
	if reason != nil {
		h.log("duplicates get no result (%v)", reason)
	}
	h.hasResult.Store(kept != nil)
	if op.CompletesInTransaction && !outcome.Replayed {
		h.askIfCompleted()
	} else {
		h.report("complete", "completed", kept)
	}
	outcome.Recorded, outcome.ResultKept = h.isRecorded.Load(), h.hasResult.Load()
	switch {
	case outcome.Replayed:
		return outcome, nil
	case h.isLost.Load():
		return outcome, fmt.Errorf("%w: %s", ErrGrantLost, h)
	case !outcome.Recorded:
		return outcome, fmt.Errorf("%w: %s", ErrNotRecorded, h)
	}
	return outcome, nil
}

// answerRefusal gives the first run's result if there is one, or else the error.
func answerRefusal[T any](err error, find func() (T, bool, error)) (Outcome[T], error) {
	var refused *Refused
	if !errors.As(err, &refused) {
		return Outcome[T]{}, err
	}
	if refused.isForgotten() && find == nil {
		refused.Detail += " " + needsFind
	}
	isDone := refused.Code == "already_completed"
	if isDone {
		if result, isKept := replayOf[T](refused.Result); isKept {
			return Outcome[T]{Result: result, Replayed: true, Recorded: true, ResultKept: true}, nil
		}
		err = ErrResultNotKept
	} else if !refused.isInDoubt() {
		return Outcome[T]{}, err
	}
	result, isFound, failure := look(find)
	switch {
	case failure != nil:
		return Outcome[T]{}, failure
	case isFound:
		return Outcome[T]{Result: result, Replayed: true, Recorded: isDone}, nil
	}
	return Outcome[T]{Replayed: isDone, Recorded: isDone}, err
}

func look[T any](find func() (T, bool, error)) (result T, isFound bool, err error) {
	if find == nil {
		return result, false, nil
	}
	result, isFound, err = find()
	return result, isFound && err == nil, err
}

func findOrWork[T any](h *hold, op Operation, find func() (T, bool, error), work func() (T, error)) (outcome Outcome[T], err error) {
	// Once the work has begun, any error but its own ErrNoEffect keeps the grant, since it may have had its effect.
	// This is deferred so that a find which panics releases too.
	isUnused := true
	defer func() {
		if isUnused || isOwnNoEffect(err) {
			h.release()
		}
	}()
	h.whileRenewing(op, func() {
		outcome.Result, outcome.Replayed, err = look(find)
		isUnused = err != nil
		if err == nil && !outcome.Replayed {
			outcome.Result, err = work()
		}
	})
	if err == nil && !outcome.Replayed {
		err = refuseFailure(outcome.Result)
	}
	return outcome, err
}
