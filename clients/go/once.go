// Package idemtoken runs work once, through idemtoken. This file also works alone, copied into your backend.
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
	callerWaits     = 2 * time.Second
	keepTryingFor   = time.Minute
	defaultDeadline = 10 * time.Second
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

// Reason is "void" for a token whose use the store may have lost. Otherwise it is empty.
func (r *Refused) Reason() string {
	// It travels at the end of Detail, since a new field would break literals without field names.
	_, reason, _ := strings.Cut(r.Detail, reasonMark)
	return reason
}

const reasonMark = " Reason: "

// Options has what Operation and Client lack. Name its fields, since it may gain more.
type Options struct {
	// FirstSentAt is for a key: a time no later than the first try, such as when the cart was made.
	FirstSentAt time.Time
	// Deadline is for all the tries of one call together, and is 10 seconds if it is zero. WaitMs is added to it.
	Deadline time.Duration
	// These two are for IssueWith.
	TTLSeconds, MaxLive int
	_                   struct{}
}

// Status is what the service has. It is never a grant, and the State "unknown" is not final.
type Status struct {
	State, Attempt string
	Fence          int64
	Takeover       bool
	Result         json.RawMessage
	_              struct{}
}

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
	return c.IssueWith(ctx, scope, subject, Options{})
}

func (c Client) IssueWith(ctx context.Context, scope, subject string, options Options) (string, error) {
	body := fields{"scope": scope, "subject": subject, "ttl_seconds": orNull(options.TTLSeconds), "max_live": orNull(options.MaxLive)}
	issued, err := c.call(ctx, "/tokens", body, options, func(r reply) bool { return r.Token != "" })
	return issued.Token, err
}

func (c Client) Status(ctx context.Context, op Operation, options Options) (Status, error) {
	family, _, identity := placeOf(op)
	r, err := c.call(ctx, family+"/status", options.added(identity), options, hasState)
	return Status{State: r.State, Attempt: r.Attempt, Fence: r.Fence, Takeover: r.Takeover, Result: r.Result}, err
}

// Cancel makes sure that the work does not start. It returns a *Refused if it is too late to be sure.
func (c Client) Cancel(ctx context.Context, op Operation, options Options) error {
	family, _, identity := placeOf(op)
	_, err := c.call(ctx, family+"/cancel", options.added(identity), options, func(r reply) bool { return r.State == "cancelled" })
	return err
}

func (o Options) added(body fields) fields {
	if !o.FirstSentAt.IsZero() {
		body["first_sent_at"] = o.FirstSentAt
	}
	return body
}

func (o Options) deadline() time.Duration {
	if o.Deadline == 0 {
		return defaultDeadline
	}
	return o.Deadline
}

// Once is Run for a caller that needs only the result.
func Once[T any](ctx context.Context, c Client, op Operation, work func(Grant) (T, error)) (result T, replayed bool, err error) {
	outcome, err := Run(ctx, c, op, work)
	return outcome.Result, outcome.Replayed, err
}

// Run runs work and keeps its result as JSON, or returns the first run's result. ctx limits only the wait for the grant.
func Run[T any](ctx context.Context, c Client, op Operation, work func(Grant) (T, error)) (outcome Outcome[T], err error) {
	return RunWith(ctx, c, op, Options{}, work, nil)
}

// RunWith is Run with options, and with find, which may be nil. find returns an earlier run's result from your own
// table, and whether there is one.
func RunWith[T any](
	ctx context.Context, c Client, op Operation, options Options, work func(Grant) (T, error), find func() (T, bool, error),
) (outcome Outcome[T], err error) {
	if err = refuseDeferred(reflect.TypeOf(outcome.Result)); err != nil {
		return outcome, err
	}
	if find == nil {
		find = func() (none T, _ bool, _ error) { return none, false, nil }
	}
	foundOr := func(otherwise Outcome[T], doubt error) (Outcome[T], error) {
		result, isFound, err := find()
		if err != nil {
			return Outcome[T]{}, err
		} else if isFound {
			return Outcome[T]{Result: result, Replayed: true, Recorded: otherwise.Recorded}, nil
		}
		return otherwise, doubt
	}
	h, err := newHold(c, op)
	if err != nil {
		return outcome, err
	}
	grant, err := h.claim(ctx, op, options)
	var refused *Refused
	switch isRefused := errors.As(err, &refused); {
	case isRefused && refused.Code == "already_completed" && refused.Result != nil:
		return replay[T](refused.Result)
	case isRefused && refused.Code == "already_completed":
		return foundOr(replay[T](nil))
	case isRefused && (refused.Code == "token_invalid" || refused.Code == "key_forgotten"):
		return foundOr(outcome, err)
	case err != nil:
		return outcome, err
	case op.CompletesInTransaction && grant.Handle == "":
		h.report("release", "released", nil)
		return outcome, errors.New("the grant has no handle: to complete in a transaction, idemtoken must use PostgreSQL")
	}

	if outcome, err = findOrWork(h, op, find, func() (T, error) { return work(grant) }); err != nil {
		return outcome, err
	}
	kept, reason := resultJSON(outcome.Result)
	if reason != nil {
		h.log("duplicates get no result (%v)", reason)
	}
	h.hasResult.Store(kept != nil)
	if op.CompletesInTransaction && !outcome.Replayed {
		h.askIfCompleted()
	} else {
		h.report("complete", "completed", kept)
	}
	if h.isLost.Load() {
		return foundOr(outcome, fmt.Errorf("%w: %s", ErrGrantLost, h))
	}
	outcome.Recorded, outcome.ResultKept = h.isRecorded.Load(), h.hasResult.Load()
	return outcome, nil
}

func findOrWork[T any](h *hold, op Operation, find func() (T, bool, error), work func() (T, error)) (outcome Outcome[T], err error) {
	// Once the work has begun, any error but ErrNoEffect keeps the grant, since it may have had its effect.
	// This is deferred so that a find which panics releases too.
	isUnused := true
	defer func() {
		if isUnused || errors.Is(err, ErrNoEffect) {
			h.report("release", "released", nil)
		}
	}()
	h.whileRenewing(op, func() {
		outcome.Result, outcome.Replayed, err = find()
		isUnused = err != nil
		if err == nil && !outcome.Replayed {
			outcome.Result, err = work()
		}
	})
	if err == nil {
		err = refuseDeferred(reflect.TypeOf(outcome.Result))
	}
	return outcome, err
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

// Flush waits for the completions that are still being tried in the background. Call it before the program exits,
// and where the process may be frozen after its reply.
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
	h.family, h.claimPath, h.identity = placeOf(op)
	return h, err
}

func placeOf(op Operation) (family, claimPath string, identity fields) {
	if op.Key != "" {
		return "/keys", "/keys/claim", fields{"scope": orNull(op.Scope), "subject": orNull(op.Subject), "key": op.Key}
	}
	return "/tokens", "/tokens/consume", fields{"scope": orNull(op.Scope), "subject": orNull(op.Subject), "token": op.Token}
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

func (h *hold) claim(ctx context.Context, op Operation, options Options) (Grant, error) {
	body := h.holder(fields{"fingerprint": op.Fingerprint, "wait_ms": op.WaitMs, "lease_seconds": orNull(op.LeaseSeconds)})
	granted, err := h.client.call(ctx, h.claimPath, options.added(body), options, h.isGranted)
	if errors.Is(err, ErrUnavailable) {
		// The grant may have been made, and nobody will use it.
		inBackground(options.deadline()/10, func() {
			_, _ = h.client.post(context.Background(), h.family+"/release", h.holder(fields{}), callerWaits, hasState)
		})
	}
	return granted.Grant, err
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

func (h *hold) report(verb, state string, result json.RawMessage) {
	inBackground(callerWaits, func() { h.keepReporting(verb, state, result) })
}

// inBackground waits a short while for a task, which outlives the caller's context.
func inBackground(wait time.Duration, task func()) {
	ended := make(chan struct{})
	reports.Store(ended, nil)
	go func() {
		task()
		reports.Delete(ended)
		close(ended)
	}()
	select {
	case <-ended:
	case <-time.After(wait):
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

func (c Client) call(ctx context.Context, path string, body fields, options Options, isExpected func(reply) bool) (reply, error) {
	waitMs, _ := body["wait_ms"].(int)
	wait := time.Duration(waitMs) * time.Millisecond
	deadline := time.Now().Add(options.deadline() + wait)
	for number := 1; ; number++ {
		if wait > 0 && number > 1 {
			// A later try must end with an answer, and not with the deadline.
			body["wait_ms"] = shorter(wait, time.Until(deadline)/2).Milliseconds()
		}
		answer, err := c.post(ctx, path, body, shorter(c.Timeout+wait, time.Until(deadline)), isExpected)
		pause := 200 * time.Millisecond * (1<<number - 1)
		if !errors.Is(err, ErrUnavailable) || number >= c.Tries || time.Until(deadline) <= pause {
			return answer, err
		}
		if err = sleep(ctx, pause); err != nil {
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
	var problem struct {
		Refused
		Reason string
	}
	if json.Unmarshal(text, &problem) != nil || problem.Code == "" {
		return reply{}, unavailable{path, fmt.Errorf("%d with a reply that is not from idemtoken", status)}
	}
	if status >= 400 && status < 500 && status != 408 && status != 429 {
		if problem.Reason != "" {
			problem.Detail += reasonMark + problem.Reason
		}
		return reply{}, &problem.Refused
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
