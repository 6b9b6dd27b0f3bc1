package idemtoken

import (
	"errors"
	"reflect"
	"regexp"
	"strings"
)

// A driver can give a count or a flag as text.
var noID = regexp.MustCompile(`^(?i)\s*(-[\d.]+|[0.]*|f|false|null|<nil>)\s*$`)

var errVouchedFor = errors.New("idemtoken.Found is only for find to return")

var errShowsNoOrder = errors.New("find returned true with a value that shows no order. Return the order's id or its row, " +
	"or false if there is none. To say that any other value is an order, return idemtoken.Found(value)")

// Found is for find to return. It says that a value is an earlier run's result, whatever it looks like.
func Found[T any](result T) (T, bool, error) { return result, true, errVouchedFor }

// look calls find, if there is one. A query without rows often ends in true, so the value must show an order too.
func look[T any](find func() (T, bool, error)) (result T, isFound bool, err error) {
	if find == nil {
		return result, false, nil
	}
	result, isFound, err = find()
	if err == errVouchedFor {
		return result, true, nil
	}
	if err != nil || !isFound {
		return result, false, err
	}
	switch value := contentOf(reflect.ValueOf(result)); {
	case value.Kind() == reflect.Bool:
		return result, value.Bool(), nil
	case (value.Kind() == reflect.Slice || value.Kind() == reflect.Map) && value.Len() == 0:
		return result, false, nil
	// Work that returns struct{} has nothing else to show.
	case isID(value) || isID(idOf(value)) || value.Kind() == reflect.Struct && value.NumField() == 0:
		return result, true, nil
	}
	return result, false, errShowsNoOrder
}

func contentOf(value reflect.Value) reflect.Value {
	for value.Kind() == reflect.Pointer || value.Kind() == reflect.Interface {
		value = value.Elem()
	}
	return value
}

func isID(value reflect.Value) bool {
	switch {
	case value.CanInt():
		return value.Int() > 0
	case value.CanUint():
		return value.Uint() > 0
	case value.CanFloat():
		// JSON gives every number so.
		return value.Float() >= 1
	case value.Kind() == reflect.String:
		return !noID.MatchString(value.String())
	}
	// A UUID.
	return value.Kind() == reflect.Array && value.Type().Elem().Kind() == reflect.Uint8 && !value.IsZero()
}

func idOf(row reflect.Value) (id reflect.Value) {
	switch {
	case row.Kind() == reflect.Map && row.Type().Key().Kind() == reflect.String:
		id = row.MapIndex(reflect.ValueOf("id").Convert(row.Type().Key()))
	case row.Kind() == reflect.Struct:
		if field, has := row.Type().FieldByNameFunc(func(name string) bool { return strings.EqualFold(name, "id") }); has {
			id, _ = row.FieldByIndexErr(field.Index)
		}
	}
	return contentOf(id)
}
