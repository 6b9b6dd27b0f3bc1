package idemtoken

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"unicode/utf8"
)

// A purpose is what a value's JSON is for. A fingerprint is only written, and a result is also read back.
type purpose int

const (
	asFingerprint purpose = iota
	asResult
)

// refuseLossy finds what encoding/json would lose without an error. The value must have no cycle, so marshal it first.
// The error names types and fields, and never quotes a value.
func refuseLossy(value reflect.Value, use purpose) (err error) {
	switch value.Kind() {
	case reflect.Invalid:
		return nil
	case reflect.Interface, reflect.Pointer:
		if use == asResult && value.Kind() == reflect.Interface && !isReadBackIntoInterface(value) {
			return fmt.Errorf("JSON does not give this %v back in the type %v", value.Elem().Type(), value.Type())
		}
		return refuseLossy(value.Elem(), use)
	}
	layout := layoutOf(value.Type())
	// encoding/json uses a pointer's method only where the value has an address.
	marshalsItself := layout.marshals || layout.pointerMarshals && value.CanAddr()
	switch {
	case marshalsItself && layout.embeddedMarshaler != "":
		return fmt.Errorf("JSON would have only the field %s of %v", layout.embeddedMarshaler, value.Type())
	case use == asResult && marshalsItself != layout.unmarshals && !isReadBack(value):
		return fmt.Errorf("a %v is not read from JSON as it is written", value.Type())
	case marshalsItself:
		return nil
	}
	switch value.Kind() {
	case reflect.String:
		if !utf8.ValidString(value.String()) {
			return errors.New("JSON has no string that is not UTF-8; use []byte")
		}
	case reflect.Slice, reflect.Array:
		isBytes := value.Type().Elem() == reflect.TypeOf(byte(0))
		for i := 0; !isBytes && i < value.Len() && err == nil; i++ {
			err = refuseLossy(value.Index(i), use)
		}
	case reflect.Map:
		for entries := value.MapRange(); err == nil && entries.Next(); {
			if err = refuseLossy(entries.Key(), use); err == nil {
				err = refuseLossy(entries.Value(), use)
			}
		}
	case reflect.Struct:
		return refuseLossyFields(value, layout.fields, use)
	}
	return err
}

func refuseLossyFields(value reflect.Value, fields []structField, use purpose) error {
	for _, field := range fields {
		switch member, err := value.FieldByIndexErr(field.index); {
		case err != nil:
			// It is in an embedded pointer that is nil.
		case field.isWritten:
			if err := refuseLossy(member, use); err != nil {
				return err
			}
		// A zero comes back in a result. A fingerprint is refused even then, so that the mistake shows on the first run.
		case use == asFingerprint || !member.IsZero():
			return fmt.Errorf("JSON would lose the field %s of %v", field.name, value.Type())
		}
	}
	return nil
}

// isReadBackIntoInterface allows what encoding/json puts into an `any`, and the numbers that a float64 holds exactly.
func isReadBackIntoInterface(holder reflect.Value) bool {
	const firstInexact = 1 << 53
	switch value := holder.Elem(); {
	case holder.IsNil() || holder.NumMethod() > 0:
		return holder.IsNil()
	case value.CanInt() || value.CanUint() || value.CanFloat():
		return !layoutOf(value.Type()).marshals && math.Abs(value.Convert(reflect.TypeOf(0.0)).Float()) < firstInexact
	}
	switch holder.Interface().(type) {
	case bool, string:
		return true
	case []any, map[string]any:
		return !holder.Elem().IsNil()
	}
	return false
}
