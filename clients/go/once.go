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
	"encoding"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"reflect"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"
)

const (
	// How long the caller waits for a complete or a release to be recorded. After that it goes on in the background.
	callerWaits   = 2 * time.Second
	keepTryingFor = time.Minute
	// The service's default limit. It may hang up on a larger body before its 413 can be read.
	largeResultBytes = 1 << 20
)

// ErrNoEffect is for work to wrap when it failed and changed nothing: only then may another attempt run.
var ErrNoEffect = errors.New("the work had no effect")

// ErrUnavailable means that the service gave no answer, and this call did not run the work. Answer 503.
// The error also wraps its cause, such as context.DeadlineExceeded.
var ErrUnavailable = errors.New("idemtoken is unavailable")

// ErrGrantLost means that the work ran, but no longer held the grant, so another attempt may have run it too.
// The work's result is returned with it.
var ErrGrantLost = errors.New("the grant was lost while the work ran")

// Refused means that the work must not run. Code says why.
type Refused struct {
	Code           string
	Detail         string
	Result         json.RawMessage
	GrantedAt      time.Time `json:"granted_at"`
	LeaseExpiresAt time.Time `json:"lease_expires_at"`
}

func (r *Refused) Error() string { return r.Code + ": " + r.Detail }

// Operation names the work by its Key or, if that is empty, by its Token.
type Operation struct {
	Scope, Subject, Token, Key string
	Fingerprint                any
	WaitMs, LeaseSeconds       int
	// NoRenew lets the lease lapse even though the work still runs.
	NoRenew bool
	// CompletesInTransaction says that the work passes Grant.Handle to idemtoken.complete in its own transaction.
	CompletesInTransaction bool
}

// Grant is the permission to do the work. It has a Handle only on PostgreSQL.
type Grant struct {
	Fence    int64
	Takeover bool
	Handle   string
}

// Outcome is the result of the work, and what the service knows of it.
type Outcome[T any] struct {
	Result   T
	Replayed bool
	// Recorded is false while the service has not confirmed the completion.
	Recorded bool
	// ResultKept is false if duplicates get no result: the work returned nil, or one that cannot be stored exactly.
	ResultKept bool
}

type Client struct {
	URL, APIKey string
	Timeout     time.Duration
	Tries       int
	// HTTP makes the calls. If it is nil, http.DefaultClient does.
	HTTP *http.Client
}

func New(url string) Client { return Client{URL: url, Timeout: 5 * time.Second, Tries: 5} }

// String and GoString keep the API key out of logs.
func (c Client) String() string   { return "idemtoken.Client(" + c.URL + ")" }
func (c Client) GoString() string { return c.String() }

func (c Client) Issue(ctx context.Context, scope, subject string) (string, error) {
	issued, err := c.call(ctx, "/tokens", fields{"scope": scope, "subject": subject}, 0, func(r reply) bool { return r.Token != "" })
	return issued.Token, err
}

// Once is Run for a caller that needs only the result.
func Once[T any](ctx context.Context, c Client, op Operation, work func(Grant) (T, error)) (result T, replayed bool, err error) {
	outcome, err := Run(ctx, c, op, work)
	return outcome.Result, outcome.Replayed, err
}

// Run runs work and keeps its result as JSON, or returns the first run's result. ctx limits only the wait for the grant.
func Run[T any](ctx context.Context, c Client, op Operation, work func(Grant) (T, error)) (outcome Outcome[T], err error) {
	if err = refuseDeferred(reflect.TypeOf(outcome.Result)); err != nil {
		return outcome, err
	}
	h, err := newHold(c, op)
	if err != nil {
		return outcome, err
	}
	grant, err := h.claim(ctx, op)
	var refused *Refused
	if errors.As(err, &refused) && refused.Code == "already_completed" {
		return replay[T](refused.Result)
	}
	if err != nil {
		return outcome, err
	}
	if op.CompletesInTransaction && grant.Handle == "" {
		h.report("release", "released", nil)
		return outcome, errors.New("the grant has no handle: to complete in a transaction, idemtoken must use PostgreSQL")
	}

	h.whileRenewing(op, func() { outcome.Result, err = work(grant) })
	if err == nil {
		err = refuseDeferred(reflect.TypeOf(outcome.Result))
	}
	if err != nil {
		// Any other error keeps the grant, since the work may have had its effect.
		if errors.Is(err, ErrNoEffect) {
			h.report("release", "released", nil)
		}
		return outcome, err
	}

	kept, reason := resultJSON(outcome.Result)
	if reason != nil {
		h.log("duplicates get no result (%v)", reason)
	}
	h.hasResult.Store(kept != nil)
	if op.CompletesInTransaction {
		h.askIfCompleted()
	} else {
		h.report("complete", "completed", kept)
	}
	if h.isLost.Load() {
		return outcome, fmt.Errorf("%w: %s", ErrGrantLost, h)
	}
	outcome.Recorded, outcome.ResultKept = h.isRecorded.Load(), h.hasResult.Load()
	return outcome, nil
}

func replay[T any](stored json.RawMessage) (outcome Outcome[T], err error) {
	outcome = Outcome[T]{Replayed: true, Recorded: true, ResultKept: stored != nil}
	if stored != nil {
		err = json.Unmarshal(stored, &outcome.Result)
	}
	return outcome, err
}

// reports holds a channel for each report that is still being tried. It closes when the report ends.
var reports sync.Map

// Flush waits for the completions that are still being tried in the background. Call it before the program exits.
func Flush() {
	reports.Range(func(ended, _ any) bool {
		<-ended.(chan struct{})
		return true
	})
}

// hold is one attempt's grant, from its claim until it is settled.
type hold struct {
	client                        Client
	family, claimPath, attempt    string
	identity                      fields
	isRecorded, isLost, hasResult atomic.Bool
}

func newHold(c Client, op Operation) (*hold, error) {
	// The attempt is made outside the retry loop: after a lost reply, the same attempt gets its grant back.
	attempt := make([]byte, 16)
	_, err := rand.Read(attempt)
	h := &hold{client: c, attempt: hex.EncodeToString(attempt)}
	h.identity = fields{"scope": orNull(op.Scope), "subject": orNull(op.Subject)}
	if op.Key != "" {
		h.family, h.claimPath, h.identity["key"] = "/keys", "/keys/claim", op.Key
	} else {
		h.family, h.claimPath, h.identity["token"] = "/tokens", "/tokens/consume", op.Token
	}
	return h, err
}

// holder adds the fields that name this attempt.
func (h *hold) holder(body fields) fields {
	for name, value := range h.identity {
		body[name] = value
	}
	body["attempt"] = h.attempt
	return body
}

func (h *hold) String() string {
	text, _ := json.Marshal(h.holder(fields{}))
	return string(text)
}

func (h *hold) log(format string, values ...any) {
	log.Printf("idemtoken: %s: %s", fmt.Sprintf(format, values...), h)
}

func (h *hold) isGranted(r reply) bool { return r.State == "granted" && r.Attempt == h.attempt }

func (h *hold) claim(ctx context.Context, op Operation) (Grant, error) {
	body := h.holder(fields{"fingerprint": op.Fingerprint, "wait_ms": op.WaitMs, "lease_seconds": orNull(op.LeaseSeconds)})
	granted, err := h.client.call(ctx, h.claimPath, body, time.Duration(op.WaitMs)*time.Millisecond, h.isGranted)
	if errors.Is(err, ErrUnavailable) {
		// The grant may have been made, and nobody will use it.
		_, _ = h.client.post(context.Background(), h.family+"/release", h.holder(fields{}), callerWaits, hasState)
	}
	return granted.Grant, err
}

func (h *hold) whileRenewing(op Operation, work func()) {
	running, workEnded := context.WithCancel(context.Background())
	defer workEnded()
	if op.LeaseSeconds > 0 && !op.NoRenew {
		// Two renewals in a row can fail before the lease lapses.
		go h.renew(running, time.Duration(op.LeaseSeconds)*time.Second/3)
	}
	work()
}

func (h *hold) renew(running context.Context, interval time.Duration) {
	for sleep(running, interval) == nil {
		_, err := h.client.post(context.Background(), h.claimPath, h.holder(fields{}), shorter(interval, h.client.Timeout), h.isGranted)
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
		}
	}
}

// report outlives the caller's context.
func (h *hold) report(verb, state string, result json.RawMessage) {
	ended := make(chan struct{})
	reports.Store(ended, nil)
	go func() {
		h.keepReporting(verb, state, result)
		reports.Delete(ended)
		close(ended)
	}()
	select {
	case <-ended:
	case <-time.After(callerWaits):
	}
}

func (h *hold) keepReporting(verb, state string, result json.RawMessage) {
	deadline := time.Now().Add(keepTryingFor)
	dropResult := func(reason string) {
		result = nil
		h.hasResult.Store(false)
		h.log("duplicates get no result (%s)", reason)
	}
	for failures := 0; ; {
		body := h.holder(fields{})
		if result != nil {
			body["result"] = result
		}
		_, err := h.client.post(context.Background(), h.family+"/"+verb, body, h.client.Timeout, func(r reply) bool { return r.State == state })
		var refused *Refused
		switch isRefused := errors.As(err, &refused); {
		case err == nil:
			h.isRecorded.Store(true)
			if failures > 0 {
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
			if failures == 0 {
				h.log("%s failed (%v); trying again", verb, err)
			}
			failures++
			time.Sleep(shorter(time.Duration(failures)*200*time.Millisecond, time.Second))
		}
	}
}

type fields map[string]any

// reply has the fields of every success.
type reply struct {
	Grant
	State, Attempt, Token string
	Result                json.RawMessage
}

func hasState(r reply) bool { return r.State != "" }

type unavailable struct {
	path  string
	cause error
}

func (u unavailable) Error() string {
	return fmt.Sprintf("%v: %s: %v", ErrUnavailable, u.path, u.cause)
}
func (u unavailable) Is(target error) bool { return target == ErrUnavailable }
func (u unavailable) Unwrap() error        { return u.cause }

func (c Client) call(ctx context.Context, path string, body fields, wait time.Duration, isExpected func(reply) bool) (reply, error) {
	for number := 1; ; number++ {
		answer, err := c.post(ctx, path, body, c.Timeout+wait, isExpected)
		if !errors.Is(err, ErrUnavailable) || number >= c.Tries {
			return answer, err
		}
		if err = sleep(ctx, 200*time.Millisecond*(1<<number-1)); err != nil {
			return answer, unavailable{path, err}
		}
	}
}

// post makes one try. A success must be the expected one, since a proxy can answer 200 too.
func (c Client) post(ctx context.Context, path string, body fields, timeout time.Duration, isExpected func(reply) bool) (reply, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	request, err := c.request(ctx, path, body)
	if err != nil {
		return reply{}, err
	}
	status, text, err := c.send(request)
	if err != nil {
		return reply{}, unavailable{path, err}
	}
	var answer reply
	if (status == 200 || status == 201) && json.Unmarshal(text, &answer) == nil && isExpected(answer) {
		return answer, nil
	}
	if status == 413 {
		return reply{}, &Refused{Code: "too_large", Detail: "The body is over the limit."}
	}
	problem := &Refused{}
	if json.Unmarshal(text, problem) != nil || problem.Code == "" {
		return reply{}, unavailable{path, fmt.Errorf("%d with a reply that is not from idemtoken", status)}
	}
	if status >= 400 && status < 500 && status != 408 && status != 429 {
		return reply{}, problem
	}
	return reply{}, unavailable{path, fmt.Errorf("%d %s", status, problem.Code)}
}

var httpURL, printable = regexp.MustCompile(`^(?i)https?://`), regexp.MustCompile(`^[ -~]*$`)

func (c Client) request(ctx context.Context, path string, body fields) (*http.Request, error) {
	url, key := strings.TrimRight(strings.TrimSpace(c.URL), "/"), strings.TrimSpace(c.APIKey)
	if !httpURL.MatchString(url) {
		return nil, errors.New("the URL of idemtoken must start with http:// or https://")
	}
	if !printable.MatchString(key) {
		return nil, errors.New("the API key must be one line of printable ASCII")
	}
	payload, err := wholeJSON(body)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url+path, bytes.NewReader(payload))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if key != "" {
		request.Header.Set("Authorization", "Bearer "+key)
	}
	return request, nil
}

func (c Client) send(request *http.Request) (status int, text []byte, err error) {
	client := c.HTTP
	if client == nil {
		client = http.DefaultClient
	}
	response, err := client.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	text, err = io.ReadAll(response.Body)
	return response.StatusCode, text, err
}

func refuseDeferred(result reflect.Type) error {
	if result != nil && (result.Kind() == reflect.Chan || result.Kind() == reflect.Func) {
		return fmt.Errorf("the work returns a %v, so it may not be done yet: wait for it inside the work", result)
	}
	return nil
}

// resultJSON is nil if there is no result, or if a duplicate would get it back changed.
func resultJSON[T any](result T) (json.RawMessage, error) {
	text, err := wholeJSON(result)
	if err != nil || string(text) == "null" {
		return nil, err
	}
	var replayed T
	if err = json.Unmarshal(text, &replayed); err != nil {
		return nil, err
	}
	if again, err := json.Marshal(replayed); err != nil || !reflect.DeepEqual(exactly(text), exactly(again)) {
		return nil, fmt.Errorf("a %T does not come back from JSON unchanged", result)
	}
	return text, nil
}

// exactly reads valid JSON with no rounding of numbers.
func exactly(text []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&value)
	return value
}

func wholeJSON(value any) ([]byte, error) {
	text, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return text, refuseLossy(reflect.ValueOf(value))
}

// refuseLossy finds what json.Marshal silently writes as {} or U+FFFD, so that different values would look the same.
func refuseLossy(value reflect.Value) (err error) {
	if !value.IsValid() || marshalsItself(value.Type()) {
		return nil
	}
	switch value.Kind() {
	case reflect.String:
		if !utf8.ValidString(value.String()) {
			return errors.New("JSON has no string that is not UTF-8; use []byte")
		}
	case reflect.Pointer, reflect.Interface:
		return refuseLossy(value.Elem())
	case reflect.Slice, reflect.Array:
		for i := 0; i < value.Len() && err == nil; i++ {
			err = refuseLossy(value.Index(i))
		}
	case reflect.Map:
		for entries := value.MapRange(); err == nil && entries.Next(); {
			err = refuseLossy(entries.Value())
		}
	case reflect.Struct:
		return refuseLossyStruct(value)
	}
	return err
}

func refuseLossyStruct(value reflect.Value) error {
	showsAField := value.NumField() == 0
	for _, field := range reflect.VisibleFields(value.Type()) {
		showsAField = showsAField || field.IsExported()
		member, err := value.FieldByIndexErr(field.Index)
		if err != nil || !field.IsExported() || field.Anonymous || field.Tag.Get("json") == "-" {
			continue
		}
		if err = refuseLossy(member); err != nil {
			return err
		}
	}
	if !showsAField {
		return fmt.Errorf("%v has no exported field, so JSON has nothing of it", value.Type())
	}
	return nil
}

func marshalsItself(kind reflect.Type) bool {
	pointer := reflect.New(kind).Interface()
	_, hasJSON := pointer.(json.Marshaler)
	_, hasText := pointer.(encoding.TextMarshaler)
	return hasJSON || hasText
}

func sleep(ctx context.Context, duration time.Duration) error {
	timer := time.NewTimer(duration)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func shorter(a, b time.Duration) time.Duration {
	if a < b {
		return a
	}
	return b
}

func orNull[T comparable](value T) any {
	var zero T
	if value == zero {
		return nil
	}
	return value
}
