// Package idemtoken runs work once, through idemtoken. Copy this file into your backend.
//
//	idem := idemtoken.New("http://127.0.0.1:8080")
//	op := idemtoken.Operation{Scope: "checkout", Subject: userID, Token: token, WaitMs: 5000}
//	order, replayed, err := idemtoken.Once(ctx, idem, op, placeOrder)
package idemtoken

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"time"
)

// ErrNoEffect is for work to wrap when it failed and changed nothing: only then may another attempt run.
var ErrNoEffect = errors.New("the work had no effect")

// ErrUnavailable means that the service gave no answer, and this call did not run the work. Answer 503.
var ErrUnavailable = errors.New("idemtoken is unavailable")

// Refused means that the work must not run. Code says why.
type Refused struct {
	Code   string
	Detail string
	Result json.RawMessage
}

func (r *Refused) Error() string { return r.Code + ": " + r.Detail }

// Operation names the work by its Key or, if that is empty, by its Token.
type Operation struct {
	Scope, Subject, Token, Key string
	Fingerprint                any
	WaitMs, LeaseSeconds       int
}

// Grant is the permission to do the work.
type Grant struct {
	Fence    int64
	Takeover bool
}

type Client struct {
	URL, APIKey string
	Timeout     time.Duration
	Tries       int
}

type fields map[string]any

func New(url string) Client { return Client{URL: url, Timeout: 5 * time.Second, Tries: 5} }

func (c Client) Issue(ctx context.Context, scope, subject string) (string, error) {
	var issued struct{ Token string }
	err := c.call(ctx, "/tokens", fields{"scope": scope, "subject": subject}, 0, &issued)
	return issued.Token, err
}

// Once runs work and keeps its result as JSON, or returns the first run's result with replayed set.
func Once[T any](ctx context.Context, c Client, op Operation, work func(Grant) (T, error)) (result T, replayed bool, err error) {
	family, verb, name, value := "/tokens", "/consume", "token", op.Token
	if op.Key != "" {
		family, verb, name, value = "/keys", "/claim", "key", op.Key
	}
	// Made outside the retry loop: after a lost reply, the same attempt gets its grant back.
	attempt := make([]byte, 16)
	if _, err = rand.Read(attempt); err != nil {
		return result, false, err
	}
	holder := func(more fields) fields {
		more["scope"], more["subject"], more[name] = orNull(op.Scope), orNull(op.Subject), value
		more["attempt"] = hex.EncodeToString(attempt)
		return more
	}

	var grant Grant
	var refused *Refused
	claim := holder(fields{"fingerprint": op.Fingerprint, "wait_ms": op.WaitMs, "lease_seconds": orNull(op.LeaseSeconds)})
	err = c.call(ctx, family+verb, claim, time.Duration(op.WaitMs)*time.Millisecond, &grant)
	if errors.As(err, &refused) && refused.Code == "already_completed" {
		if refused.Result == nil {
			return result, true, nil
		}
		err = json.Unmarshal(refused.Result, &result)
		return result, true, err
	}
	if errors.Is(err, ErrUnavailable) {
		// The grant may have been made, and nobody will use it.
		c.Tries = 1
		_ = c.call(context.Background(), family+"/release", holder(fields{}), 0, &struct{}{})
	}
	if err != nil {
		return result, false, err
	}

	// Any other error keeps the grant, since the work may have had its effect.
	if result, err = work(grant); err == nil {
		c.report(family+"/complete", holder(fields{"result": result}))
	} else if errors.Is(err, ErrNoEffect) {
		c.report(family+"/release", holder(fields{}))
	}
	return result, false, err
}

// report outlives the caller's context. The work's own outcome stands, whether or not the service hears of it.
func (c Client) report(path string, body fields) {
	if err := c.call(context.Background(), path, body, 0, &struct{}{}); err != nil {
		log.Printf("idemtoken %s failed; reconcile this operation: %v", path, err)
	}
}

func (c Client) call(ctx context.Context, path string, body fields, wait time.Duration, into any) error {
	payload, err := json.Marshal(body)
	if err != nil {
		return err
	}
	for number := 0; number < c.Tries; number++ {
		select {
		case <-time.After(200 * time.Millisecond * (1<<number - 1)):
		case <-ctx.Done():
			return fmt.Errorf("%w: %v", ErrUnavailable, ctx.Err())
		}
		var refused *Refused
		if err = c.post(ctx, path, payload, wait, into); err == nil || errors.As(err, &refused) {
			return err
		}
	}
	return fmt.Errorf("%w: %s: %v", ErrUnavailable, path, err)
}

func (c Client) post(ctx context.Context, path string, payload []byte, wait time.Duration, into any) error {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout+wait)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.URL+path, bytes.NewReader(payload))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	if c.APIKey != "" {
		request.Header.Set("Authorization", "Bearer "+c.APIKey)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	switch status := response.StatusCode; {
	case err != nil:
		return err
	case status == http.StatusOK || status == http.StatusCreated:
		return json.Unmarshal(reply, into)
	case status >= 500 || status == http.StatusRequestTimeout:
		return errors.New(response.Status)
	}
	refused := &Refused{}
	if err := json.Unmarshal(reply, refused); err != nil {
		return err
	}
	return refused
}

func orNull[T comparable](value T) any {
	var zero T
	if value == zero {
		return nil
	}
	return value
}
