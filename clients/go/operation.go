package idemtoken

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"
	"unicode/utf8"
)

// Operation names the work by its Key or by its Token.
type Operation struct {
	Scope, Subject, Token, Key string
	// FirstSentAt is for a key: a time no later than the first try, such as when the cart was made.
	FirstSentAt          time.Time
	Fingerprint          any
	WaitMs, LeaseSeconds int
	// RecoverAfterSeconds is for a key: the longest that the work can take. If the store may have lost the key's record,
	// then that long after the loss the work runs, unless find has its result. It needs find, and sets no lease.
	RecoverAfterSeconds int
	// NoRenew lets the lease lapse even though the work still runs.
	NoRenew bool
	// CompletesInTransaction says that the work passes Grant.Handle to idemtoken.complete in its own transaction.
	CompletesInTransaction bool
}

type fields map[string]any

// place is where an operation's calls go, and what names it there.
type place struct {
	family, claimPath string
	identity          fields
}

func refuseDamaged(names ...string) error {
	for _, name := range names {
		if strings.ContainsRune(name, utf8.RuneError) {
			return errors.New("the scope, the subject or the key may have lost letters: it has text that could not be decoded")
		}
	}
	return nil
}

func (op Operation) place() (place, error) {
	if err := refuseDamaged(op.Scope, op.Subject, op.Key); err != nil {
		return place{}, err
	}
	identity := fields{"scope": orNull(op.Scope), "subject": orNull(op.Subject)}
	switch {
	case op.Key != "" && op.Token != "":
		return place{}, errors.New("the operation has both a Key and a Token; keep one")
	case op.Key != "":
		return place{"/keys", "/keys/claim", identity.with(fields{"key": op.Key})}, nil
	case op.Token != "":
		return place{"/tokens", "/tokens/consume", identity.with(fields{"token": op.Token})}, nil
	}
	// A form can come back with no token, and then needs a new one.
	return place{}, &Refused{Status: 410, Code: "token_invalid", Detail: "The key is missing, and so is the token."}
}

// fingerprint fails if two different values could have the same JSON.
func (op Operation) fingerprint() (json.RawMessage, error) {
	text, err := json.Marshal(op.Fingerprint)
	if err == nil {
		err = refuseLossy(reflect.ValueOf(op.Fingerprint), asFingerprint)
	}
	if err != nil {
		return nil, fmt.Errorf("the fingerprint must be a value that JSON holds whole, such as a map: %w", err)
	}
	return text, nil
}

// time is empty for an operation that has none.
func (op Operation) time() fields {
	if op.FirstSentAt.IsZero() {
		return nil
	}
	return fields{"first_sent_at": op.FirstSentAt}
}

func (f fields) with(more fields) fields {
	both := fields{}
	for _, part := range []fields{f, more} {
		for name, value := range part {
			both[name] = value
		}
	}
	return both
}

// encode appends a result's JSON as it is. json.Marshal would scan it again, which costs more than writing it did.
func (f fields) encode() ([]byte, error) {
	result, hasResult := f["result"].(json.RawMessage)
	if !hasResult {
		return json.Marshal(f)
	}
	others := f.with(nil)
	delete(others, "result")
	text, err := json.Marshal(others)
	return fmt.Appendf(bytes.TrimSuffix(text, []byte("}")), `,"result":%s}`, []byte(result)), err
}

func orNull[T comparable](value T) any {
	var zero T
	if value == zero {
		return nil
	}
	return value
}
