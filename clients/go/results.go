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

// A result may have no end, or hold one part so many times that reading it would outlast the lease.
const mostCharacters, charactersAValue, mostDepth = 32_000_000, 64, 1000

// storedForm fails if a duplicate would get the result back changed. Its error never quotes the result.
func storedForm[T any](result T) (_ json.RawMessage, err error) {
	defer func() {
		// The work is done, so its result's own methods must not keep that from being recorded.
		if recover() != nil {
			err = fmt.Errorf("a %T panicked when it was read", result)
		}
	}()
	if room := mostCharacters; !fits(reflect.ValueOf(result), &room, 0) {
		return nil, fmt.Errorf("a %T is too large", result)
	}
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

// fits reads only what json.Marshal would, and takes its size from the room.
func fits(value reflect.Value, room *int, depth int) bool {
	*room -= charactersAValue
	if *room < 0 || depth > mostDepth {
		return false
	}
	doesFit := true
	switch kind := value.Kind(); {
	case kind == reflect.String || kind == reflect.Slice && value.Type().Elem().Kind() == reflect.Uint8:
		*room -= value.Len()
	case kind == reflect.Pointer || kind == reflect.Interface:
		doesFit = fits(value.Elem(), room, depth+1)
	case kind == reflect.Slice || kind == reflect.Array:
		for i := 0; i < value.Len() && doesFit; i++ {
			doesFit = fits(value.Index(i), room, depth+1)
		}
	case kind == reflect.Map:
		for entries := value.MapRange(); doesFit && entries.Next(); {
			doesFit = fits(entries.Value(), room, depth+1)
		}
	case kind == reflect.Struct:
		for i := 0; i < value.NumField() && doesFit; i++ {
			field := value.Type().Field(i)
			isWritten := (field.IsExported() || field.Anonymous) && field.Tag.Get("json") != "-"
			doesFit = !isWritten || fits(value.Field(i), room, depth+1)
		}
	}
	return doesFit && *room >= 0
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
