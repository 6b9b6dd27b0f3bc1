package idemtoken

import (
	"errors"
	"fmt"
	"net/http"
	"reflect"
)

func refuseDeferred(result reflect.Type) error {
	if result != nil && (result.Kind() == reflect.Chan || result.Kind() == reflect.Func) {
		return fmt.Errorf("the work returns a %v, so it may not be done yet: wait for it inside the work", result)
	}
	return nil
}

// refuseFailure is needed because whatever the work returns with no error is its success, for good.
func refuseFailure(result any) error {
	switch result := result.(type) {
	case *http.Response:
		if result != nil && result.StatusCode >= 400 {
			return fmt.Errorf("the work returned a response with status %d; return an error on failure", result.StatusCode)
		}
	case error:
		return fmt.Errorf("the work returned an error as its result: %T", result)
	}
	return refuseDeferred(reflect.TypeOf(result))
}

// ofInnerStep marks an ErrNoEffect that has come out of Once. It says nothing of the work around that call.
type ofInnerStep struct{ error }

func (e ofInnerStep) Unwrap() error { return e.error }

func isOwnNoEffect(err error) bool {
	return errors.Is(err, ErrNoEffect) && !errors.As(err, &ofInnerStep{})
}
