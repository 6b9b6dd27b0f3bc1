package idemtoken

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"unicode/utf8"
)

func wholeJSON(value any) ([]byte, error) {
	text, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return text, refuseLossy(reflect.ValueOf(value))
}

// refuseLossy finds what json.Marshal silently leaves out or writes as U+FFFD, so that different values look the same.
func refuseLossy(value reflect.Value) (err error) {
	if !value.IsValid() {
		return nil
	}
	if kind := value.Kind(); kind == reflect.Pointer || kind == reflect.Interface {
		return refuseLossy(value.Elem())
	}
	if marshalsItself(value) {
		return refuseBorrowedMarshaler(value.Type())
	}
	switch value.Kind() {
	case reflect.String:
		if !utf8.ValidString(value.String()) {
			return errors.New("JSON has no string that is not UTF-8; use []byte")
		}
	case reflect.Slice, reflect.Array:
		for i := 0; i < value.Len() && err == nil; i++ {
			err = refuseLossy(value.Index(i))
		}
	case reflect.Map:
		for entries := value.MapRange(); err == nil && entries.Next(); {
			if err = refuseLossy(entries.Key()); err == nil {
				err = refuseLossy(entries.Value())
			}
		}
	case reflect.Struct:
		return refuseLossyStruct(value, map[string]bool{})
	}
	return err
}

// names has the JSON names that are taken, also by the structs around an embedded one.
func refuseLossyStruct(value reflect.Value, names map[string]bool) (err error) {
	for i := 0; i < value.NumField() && err == nil; i++ {
		field, member := value.Type().Field(i), value.Field(i)
		tag := field.Tag.Get("json")
		name, _, _ := strings.Cut(tag, ",")
		if embedded := reflect.Indirect(member); field.Anonymous && name == "" && embedded.Kind() == reflect.Struct {
			err = refuseLossyStruct(embedded, names)
			continue
		}
		if name == "" {
			name = field.Name
		}
		if field.Type.Size() > 0 && (!field.IsExported() || tag == "-" || names[name]) {
			return fmt.Errorf("JSON would lose the field %s of %v; pass a map with all that counts", field.Name, value.Type())
		}
		names[name] = true
		err = refuseLossy(member)
	}
	return err
}

// A struct that embeds a time.Time, for example, is written as that time alone.
func refuseBorrowedMarshaler(kind reflect.Type) error {
	for i := 0; kind.Kind() == reflect.Struct && kind.NumField() > 1 && i < kind.NumField(); i++ {
		if field := kind.Field(i); field.Anonymous && (isMarshaler(field.Type) || isMarshaler(reflect.PointerTo(field.Type))) {
			return fmt.Errorf("JSON would have only the field %s of %v; pass a map with all that counts", field.Name, kind)
		}
	}
	return nil
}

// json.Marshal uses a pointer's method only where the value has an address.
func marshalsItself(value reflect.Value) bool {
	return isMarshaler(value.Type()) || value.CanAddr() && isMarshaler(reflect.PointerTo(value.Type()))
}

func isMarshaler(kind reflect.Type) bool {
	return kind.Implements(reflect.TypeOf((*json.Marshaler)(nil)).Elem()) ||
		kind.Implements(reflect.TypeOf((*encoding.TextMarshaler)(nil)).Elem())
}
