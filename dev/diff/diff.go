// Package diff compares values in tests, and says where they differ.
//
// It serves stint's own programs and is no stable API.
package diff

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
)

// Of returns a line for each place where got differs from want, or "" if they are equal.
// It compares as [reflect.DeepEqual] does, except that times are equal if they are the same instant.
// The values must have no cycles.
func Of[T any](want, got T) string { return compare(want, got, false) }

// IgnoringNil is like [Of], but takes a nil slice or map to be equal to an empty one.
func IgnoringNil[T any](want, got T) string { return compare(want, got, true) }

func compare(want, got any, ignoreNil bool) string {
	c := comparison{ignoreNil: ignoreNil}
	c.values("value", reflect.ValueOf(want), reflect.ValueOf(got))
	if extra := len(c.lines) - maxLines; extra > 0 {
		c.lines = append(c.lines[:maxLines], fmt.Sprintf("and %d more differences", extra))
	}
	return strings.Join(c.lines, "\n")
}

const maxLines = 20

type comparison struct {
	ignoreNil bool
	lines     []string
}

func (c *comparison) values(path string, want, got reflect.Value) {
	if !want.IsValid() && !got.IsValid() {
		return
	}
	if !want.IsValid() || !got.IsValid() || want.Type() != got.Type() || !c.descend(path, want, got) {
		c.lines = append(c.lines, fmt.Sprintf("%s: want %s, got %s", path, show(want), show(got)))
	}
}

// descend compares the parts of two values of one type. It returns false if they differ as a whole.
func (c *comparison) descend(path string, want, got reflect.Value) bool {
	switch want.Kind() {
	case reflect.Pointer, reflect.Interface:
		c.values(path, want.Elem(), got.Elem())
	case reflect.Struct:
		if want.Type() == reflect.TypeFor[time.Time]() && want.CanInterface() {
			return want.Interface().(time.Time).Equal(got.Interface().(time.Time))
		}
		for i := range want.NumField() {
			c.values(path+"."+want.Type().Field(i).Name, want.Field(i), got.Field(i))
		}
	case reflect.Slice, reflect.Array:
		if want.Len() != got.Len() || want.Kind() == reflect.Slice && c.oneIsNil(want, got) {
			return false
		}
		if isBytes(want) {
			return slices.Equal(want.Bytes(), got.Bytes())
		}
		for i := range want.Len() {
			c.values(fmt.Sprintf("%s[%d]", path, i), want.Index(i), got.Index(i))
		}
	case reflect.Map:
		if c.oneIsNil(want, got) {
			return false
		}
		keys := append(want.MapKeys(), slices.DeleteFunc(got.MapKeys(), func(key reflect.Value) bool { return want.MapIndex(key).IsValid() })...)
		slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(show(a), show(b)) })
		for _, key := range keys {
			c.values(fmt.Sprintf("%s[%s]", path, show(key)), want.MapIndex(key), got.MapIndex(key))
		}
	case reflect.Func:
		return want.IsNil() && got.IsNil()
	default:
		return want.Equal(got)
	}
	return true
}

func (c *comparison) oneIsNil(want, got reflect.Value) bool {
	return !c.ignoreNil && want.IsNil() != got.IsNil()
}

func isBytes(v reflect.Value) bool {
	return v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8
}

func show(v reflect.Value) string {
	switch {
	case !v.IsValid():
		return "nothing"
	case (v.Kind() == reflect.Slice || v.Kind() == reflect.Map) && v.IsNil():
		return "nil"
	case v.Kind() == reflect.String || isBytes(v):
		return fmt.Sprintf("%.500q", v)
	}
	return fmt.Sprintf("%.1000s", fmt.Sprintf("%+v", v))
}
