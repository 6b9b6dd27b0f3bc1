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
		return fmt.Errorf("the work returned an error as its result: %v", result)
	}
	return refuseDeferred(reflect.TypeOf(result))
}

// look calls find, if there is one. "Found" with a zero or an empty value is how a query without rows often ends.
func look[T any](find func() (T, bool, error)) (result T, isFound bool, err error) {
	if find == nil {
		return result, false, nil
	}
	if result, isFound, err = find(); err != nil || !isFound {
		return result, false, err
	}
	switch value := reflect.ValueOf(result); value.Kind() {
	case reflect.Invalid, reflect.Struct:
		// Work that returns nothing has only such a result to find.
		return result, true, nil
	case reflect.Slice, reflect.Map:
		return result, value.Len() > 0, nil
	case reflect.Bool:
		return result, value.Bool(), nil
	default:
		if value.IsZero() {
			return result, false, errors.New("find returned true with a zero value, which may mean an order or none")
		}
		return result, true, nil
	}
}
