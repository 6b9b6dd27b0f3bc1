package idemtoken

import (
	"encoding"
	"encoding/json"
	"reflect"
	"strings"
	"sync"
)

// typeLayout is how encoding/json treats a type.
type typeLayout struct {
	marshals, pointerMarshals, unmarshals bool
	// A struct that embeds a time.Time, for example, is written as that time alone.
	embeddedMarshaler string
	// fields includes those of embedded structs.
	fields []structField
}

type structField struct {
	index          []int
	name, jsonName string
	isWritten      bool
}

var layouts sync.Map

func layoutOf(t reflect.Type) *typeLayout {
	if known, isKnown := layouts.Load(t); isKnown {
		return known.(*typeLayout)
	}
	pointer := reflect.PointerTo(t)
	layout := &typeLayout{
		marshals:        isMarshaler(t),
		pointerMarshals: isMarshaler(pointer),
		unmarshals:      implements[json.Unmarshaler](pointer) || implements[encoding.TextUnmarshaler](pointer),
	}
	if t.Kind() == reflect.Struct {
		layout.fields = fieldsOf(t, nil, map[reflect.Type]bool{})
		markShadowed(layout.fields)
		for i := 0; i < t.NumField() && t.NumField() > 1; i++ {
			if field := t.Field(i); field.Anonymous && (isMarshaler(field.Type) || isMarshaler(reflect.PointerTo(field.Type))) {
				layout.embeddedMarshaler = field.Name
			}
		}
	}
	layouts.Store(t, layout)
	return layout
}

// enclosing has the structs that embed t, since a struct can embed a pointer to itself.
func fieldsOf(t reflect.Type, outerIndex []int, enclosing map[reflect.Type]bool) (fields []structField) {
	enclosing[t] = true
	defer delete(enclosing, t)
	for i := 0; i < t.NumField(); i++ {
		field, index := t.Field(i), append(append([]int{}, outerIndex...), i)
		tag, inner := field.Tag.Get("json"), field.Type
		jsonName, _, _ := strings.Cut(tag, ",")
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		isFlattened := field.Anonymous && jsonName == "" && inner.Kind() == reflect.Struct
		if jsonName == "" {
			jsonName = field.Name
		}
		if isFlattened && !enclosing[inner] {
			fields = append(fields, fieldsOf(inner, index, enclosing)...)
		} else if field.Type.Size() > 0 {
			isVisible := field.IsExported() || field.Anonymous && inner.Kind() == reflect.Struct
			fields = append(fields, structField{index, field.Name, jsonName, isVisible && tag != "-" && !isFlattened})
		}
	}
	return fields
}

// Of the fields with one JSON name, only the outermost is written, and none if there are several.
func markShadowed(fields []structField) {
	candidates := append([]structField{}, fields...)
	for i, field := range candidates {
		for j, other := range candidates {
			if i != j && other.isWritten && other.jsonName == field.jsonName && len(other.index) <= len(field.index) {
				fields[i].isWritten = false
			}
		}
	}
}

func isMarshaler(t reflect.Type) bool {
	return implements[json.Marshaler](t) || implements[encoding.TextMarshaler](t)
}

func implements[Interface any](t reflect.Type) bool {
	return t.Implements(reflect.TypeOf((*Interface)(nil)).Elem())
}
