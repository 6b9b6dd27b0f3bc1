package idemtoken

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
)

// The service stores no result for null. So this tells "the work returned nothing" from "its result was not kept".
const nothing = `{"idemtoken":"nothing"}`

// Another program may have written it with spaces.
var nothingPattern = regexp.MustCompile(`^\{\s*"idemtoken"\s*:\s*"nothing"\s*\}$`)

// storedForm fails if a duplicate would get the result back changed. Its error never quotes the result.
func storedForm[T any](result T) (_ json.RawMessage, err error) {
	defer func() {
		// The work is done, so its result's own methods must not keep that from being recorded.
		if recover() != nil {
			err = fmt.Errorf("a %T panicked when it was read", result)
		}
	}()
	text, err := json.Marshal(&result)
	if err != nil || string(text) == nothing {
		return nil, fmt.Errorf("this %T cannot be stored as JSON", result)
	}
	if err = refuseLossy(reflect.ValueOf(&result), asResult); err != nil {
		return nil, err
	}
	if string(text) == "null" {
		text = []byte(nothing)
	}
	return text, nil
}

// replayOf also says whether T holds all that was stored, which another program may have written.
func replayOf[T any](stored json.RawMessage) (result T, isKept bool) {
	if reflect.TypeOf(&result).Elem().Size() == 0 {
		return result, true
	}
	if nothingPattern.Match(stored) {
		return result, writes(&result, []byte("null"))
	}
	decoder := json.NewDecoder(bytes.NewReader(stored))
	decoder.DisallowUnknownFields()
	if decoder.Decode(&result) == nil && refuseLossy(reflect.ValueOf(&result), asResult) == nil {
		return result, true
	}
	// Nothing is lost if T writes the same text again, as when its MarshalJSON adds a computed field.
	var lenient T
	isKept = json.Unmarshal(stored, &lenient) == nil && writes(&lenient, stored)
	return lenient, isKept
}

// isReadBack is for a type that has its own way to write JSON or to read it, but not both.
func isReadBack(value reflect.Value) bool {
	original, replayed := value, reflect.New(value.Type())
	if value.CanAddr() {
		value = value.Addr()
	}
	text, err := json.Marshal(value.Interface())
	return err == nil && json.Unmarshal(text, replayed.Interface()) == nil && writes(replayed.Interface(), text) &&
		hasSameScalars(original, replayed.Elem())
}

// A method that masks or rounds writes the same text again. Other fields are left out, since equal times can differ.
func hasSameScalars(one, other reflect.Value) bool {
	if one.Kind() != reflect.Struct {
		return reflect.DeepEqual(one.Interface(), other.Interface())
	}
	for i := 0; i < one.NumField(); i++ {
		field := one.Field(i)
		isScalar := field.Kind() == reflect.String || field.CanInt() || field.CanUint() || field.CanFloat()
		if isScalar && field.CanInterface() && field.Interface() != other.Field(i).Interface() {
			return false
		}
	}
	return true
}

func writes(value any, text []byte) bool {
	written, err := json.Marshal(value)
	return err == nil && bytes.Equal(written, text)
}
