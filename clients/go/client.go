package idemtoken

import (
	"context"
	"encoding/json"
	"net/http"
	"time"
)

// Client needs only its URL.
type Client struct {
	URL, APIKey string
	// Timeout is for one try, and is 5 seconds if it is zero.
	Timeout time.Duration
	// Deadline is how long a call is repeated, and is 10 seconds if it is zero. WaitMs is added to it.
	Deadline time.Duration
	// HTTP makes every call if it is set. Its redirects are not followed, and Timeout above replaces its own.
	HTTP *http.Client
}

// Limits are for a new token. A zero leaves that limit to the service.
type Limits struct{ TTLSeconds, MaxLive int }

// Status is what the service has. It is never a grant, and the State "unknown" is not final.
type Status struct {
	State, Attempt string
	Fence          int64
	Takeover       bool
	Result         json.RawMessage
}

// String and GoString keep the API key out of logs, and a URL that may hold a password too.
func (c Client) String() string {
	if _, err := c.baseURL(); err != nil {
		return "idemtoken.Client(with a bad URL)"
	}
	return "idemtoken.Client(" + c.URL + ")"
}

func (c Client) GoString() string { return c.String() }

func (c Client) Issue(ctx context.Context, scope, subject string, limits ...Limits) (string, error) {
	if err := refuseDamaged(scope, subject); err != nil {
		return "", err
	}
	body := fields{"scope": scope, "subject": subject}
	for _, limit := range limits {
		body = body.with(fields{"ttl_seconds": orNull(limit.TTLSeconds), "max_live": orNull(limit.MaxLive)})
	}
	issued, err := c.call(ctx, "/tokens", body, func(r reply) bool { return r.Token != "" })
	return issued.Token, err
}

func (c Client) Status(ctx context.Context, op Operation) (Status, error) {
	r, err := c.ask(ctx, "/status", op, hasState)
	return Status{State: r.State, Attempt: r.Attempt, Fence: r.Fence, Takeover: r.Takeover, Result: r.Result}, err
}

// Cancel makes sure that the work does not start. It returns a *Refused if it is too late to be sure.
func (c Client) Cancel(ctx context.Context, op Operation) error {
	_, err := c.ask(ctx, "/cancel", op, func(r reply) bool { return r.State == "cancelled" })
	return err
}

func (c Client) ask(ctx context.Context, verb string, op Operation, isExpected func(reply) bool) (reply, error) {
	at, err := op.place()
	if err != nil {
		return reply{}, err
	}
	return c.call(ctx, at.family+verb, at.identity.with(op.time()), isExpected)
}

func (c Client) withDefaults() Client {
	if c.Timeout == 0 {
		c.Timeout = 5 * time.Second
	}
	if c.Deadline == 0 {
		c.Deadline = 10 * time.Second
	}
	return c
}
