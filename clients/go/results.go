package idemtoken

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/big"
	"reflect"
	"strings"
)

// The service stores no result for null. So this tells "the work returned nothing" from "its result was not kept".
var nothing = json.RawMessage(`{"idemtoken":"nothing"}`)

// storedForm fails if a duplicate would get the result back changed. Its error never quotes the result.
func storedForm[T any](result T) (json.RawMessage, error) {
	text, err := json.Marshal(result)
	if err == nil && string(text) == "null" {
		text = nothing
	}
	if err == nil {
		replayed, isKept := replayOf[T](text)
		if isKept && isAlike(reflect.ValueOf(result), reflect.ValueOf(replayed)) {
			return text, nil
		}
	}
	return nil, fmt.Errorf("a %T does not come back from JSON unchanged", result)
}

// replayOf also says whether T holds all that was stored, which another program may have written.
func replayOf[T any](stored json.RawMessage) (result T, isKept bool) {
	kind := reflect.TypeOf(&result).Elem()
	if kind.Size() == 0 {
		return result, true
	}
	if reflect.DeepEqual(exactly(stored), exactly(nothing)) {
		text, _ := json.Marshal(result)
		return result, string(text) == "null"
	}
	if json.Unmarshal(stored, &result) != nil {
		return result, false
	}
	again, err := json.Marshal(result)
	return result, err == nil && holds(exactly(again), exactly(stored))
}

// exactly reads valid JSON with no rounding of numbers.
func exactly(text []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&value)
	return value
}

// holds says whether the JSON that a result writes has all of the JSON that it was read from.
func holds(written, stored any) bool {
	switch stored := stored.(type) {
	case map[string]any:
		members, _ := written.(map[string]any)
		for name, value := range stored {
			if !holds(memberOf(members, name), value) {
				return false
			}
		}
		return true
	case []any:
		items, _ := written.([]any)
		for i := range stored {
			if i >= len(items) || !holds(items[i], stored[i]) {
				return false
			}
		}
		return true
	case json.Number:
		// omitempty leaves a zero out.
		if written == nil {
			written = 0
		}
		return isSameNumber(written, stored)
	case string:
		// A time may be written in another form.
		_, isText := written.(string)
		return isText || stored == ""
	}
	return stored != true || written == true
}

// As json.Unmarshal, it takes a name in any case.
func memberOf(members map[string]any, name string) any {
	if exact, isThere := members[name]; isThere {
		return exact
	}
	for other, value := range members {
		if strings.EqualFold(other, name) {
			return value
		}
	}
	return nil
}

func isSameNumber(one, other any) bool {
	first, isFirstNumber := new(big.Rat).SetString(fmt.Sprint(one))
	second, isSecondNumber := new(big.Rat).SetString(fmt.Sprint(other))
	return isFirstNumber && isSecondNumber && first.Cmp(second) == 0
}

// isAlike is reflect.DeepEqual, except that a number in an `any` may come back as a float64, an empty slice as nil,
// and a type with a JSON form of its own, such as time.Time, as whatever has that form.
func isAlike(result, replayed reflect.Value) bool {
	switch {
	case !result.IsValid() || !replayed.IsValid():
		return result.IsValid() == replayed.IsValid()
	case result.Type() != replayed.Type():
		return (result.CanInt() || result.CanUint() || result.CanFloat()) && isSameNumber(result, replayed)
	case result.CanInterface() && result.Kind() == reflect.Struct && marshalsItself(result):
		// replayOf has compared the JSON.
		return refuseBorrowedMarshaler(result.Type()) == nil
	}
	switch result.Kind() {
	case reflect.Pointer, reflect.Interface:
		return isAlike(result.Elem(), replayed.Elem())
	case reflect.Struct:
		return allAlike(result.NumField(), result.Field, replayed.Field)
	case reflect.Slice, reflect.Array:
		return result.Len() == replayed.Len() && allAlike(result.Len(), result.Index, replayed.Index)
	case reflect.Map:
		for _, key := range result.MapKeys() {
			if !isAlike(result.MapIndex(key), replayed.MapIndex(key)) {
				return false
			}
		}
		return true
	}
	return fmt.Sprintf("%#v", result) == fmt.Sprintf("%#v", replayed)
}

func allAlike(count int, ofResult, ofReplayed func(int) reflect.Value) bool {
	for i := 0; i < count; i++ {
		if !isAlike(ofResult(i), ofReplayed(i)) {
			return false
		}
	}
	return true
}
