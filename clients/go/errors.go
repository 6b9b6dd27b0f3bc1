package idemtoken

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

// ErrNoEffect is for work to wrap when it failed and changed nothing: only then may another attempt run.
// It frees only the key of the innermost Once that returns it.
var ErrNoEffect = errors.New("the work had no effect")

// ErrUnavailable means that the service could not decide, and this call did not run the work. Answer 503, and log it.
// The error also wraps its cause, such as context.DeadlineExceeded.
var ErrUnavailable = errors.New("idemtoken is unavailable")

// ErrGrantLost means that the work ran, but no longer held the grant, so another attempt may have run it too.
// The work's result is returned with it.
var ErrGrantLost = errors.New("the grant was lost while the work ran")

// ErrNotRecorded means that the work is done, but the service has not confirmed that, so a retry may run it again.
// The work's result is returned with it. The client goes on trying: call Flush before the program exits.
var ErrNotRecorded = errors.New("the work is done, but its completion is not recorded yet")

// ErrResultNotKept means that the work ran earlier, but its result was not kept, and find has none.
var ErrResultNotKept = errors.New("the work is done, but its result was not kept; pass find, or look in your own table")

// Refused means that the work must not run. Code says why.
type Refused struct {
	Status int
	Code   string
	Detail string
	// Reason is "void" for a token whose use the store may have lost, and "forgotten" for such a key.
	Reason         string
	Result         json.RawMessage
	GrantedAt      time.Time `json:"granted_at"`
	LeaseExpiresAt time.Time `json:"lease_expires_at"`
}

func (r *Refused) Error() string { return r.Code + ": " + r.Detail }

// isInDoubt says whether the work may have been done, so that only the caller's own table knows.
func (r *Refused) isInDoubt() bool { return r.Code == "token_invalid" || r.isForgotten() }

func (r *Refused) isForgotten() bool { return r.Code == "key_forgotten" || r.Reason == "forgotten" }

type unavailable struct {
	path  string
	cause error
	// isFromService says that the cause has the service's own words.
	isFromService bool
	// isUnsent says that no try can have reached the service.
	isUnsent bool
}

func (u unavailable) Error() string {
	return fmt.Sprintf("%v: %s: %v", ErrUnavailable, u.path, u.cause)
}
func (u unavailable) Is(target error) bool { return target == ErrUnavailable }
func (u unavailable) Unwrap() error        { return u.cause }
