package pss

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
)

// unread are bulky fields that no check looks at. Any other field is decoded, also one that a newer check needs.
var unread = map[string]bool{
	"managedFields": true, "ownerReferences": true, "labels": true, "env": true, "envFrom": true, "command": true,
	"args": true, "resources": true, "volumeMounts": true, "affinity": true, "tolerations": true, "sources": true,
}

// fieldIndexes maps each struct type below a Pod template to its fields, by JSON name.
var fieldIndexes = sync.OnceValue(func() map[reflect.Type]map[string][]int {
	indexes := map[reflect.Type]map[string][]int{}
	var visit func(t reflect.Type)
	visit = func(t reflect.Type) {
		for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Map {
			t = t.Elem()
		}
		if t.Kind() != reflect.Struct || indexes[t] != nil || reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()) {
			return // quantities, times and ports by name stay zero
		}
		indexes[t] = map[string][]int{}
		for f := range t.Fields() {
			name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
			if visit(f.Type); name == "" {
				for name, index := range indexes[f.Type] {
					indexes[t][name] = append([]int{f.Index[0]}, index...)
				}
			} else if !unread[name] {
				indexes[t][name] = f.Index
			}
		}
	}
	visit(reflect.TypeFor[corev1.PodTemplateSpec]())
	return indexes
})

// decode gives the checks their typed Pod. It visits the keys that are present, where apimachinery's converter
// visits every field of every struct, which would be most of the cost of a rule.
func decode(template any) (*corev1.PodTemplateSpec, error) {
	var pod corev1.PodTemplateSpec
	if err := fill(reflect.ValueOf(&pod).Elem(), template); err != nil {
		return nil, fmt.Errorf("not a valid Pod: %w", err)
	}
	return &pod, nil
}

func fill(to reflect.Value, from any) error {
	if from == nil {
		return nil
	}
	if to.Kind() == reflect.Pointer {
		to.Set(reflect.New(to.Type().Elem()))
		to = to.Elem()
	}
	if to.Kind() == reflect.Struct {
		return fillStruct(to, from)
	}
	switch v := reflect.ValueOf(from); {
	case v.Kind() == reflect.String && to.Kind() == reflect.String:
		to.SetString(v.String())
	case v.Kind() == reflect.Bool && to.Kind() == reflect.Bool:
		to.SetBool(v.Bool())
	case v.CanFloat() && to.CanInt() && v.Float() == float64(int64(v.Float())) && !to.OverflowInt(int64(v.Float())):
		to.SetInt(int64(v.Float()))
	case v.Kind() == reflect.Slice && to.Kind() == reflect.Slice:
		to.Grow(v.Len())
		to.SetLen(v.Len())
		for i, item := range from.([]any) {
			if err := fill(to.Index(i), item); err != nil {
				return fmt.Errorf("%d: %w", i, err)
			}
		}
	case v.Kind() == reflect.Map && to.Kind() == reflect.Map:
		to.Set(reflect.MakeMapWithSize(to.Type(), v.Len()))
		for key, item := range from.(map[string]any) {
			value := reflect.New(to.Type().Elem()).Elem()
			if err := fill(value, item); err != nil {
				return fmt.Errorf("%s: %w", key, err)
			}
			to.SetMapIndex(reflect.ValueOf(key).Convert(to.Type().Key()), value)
		}
	default:
		return fmt.Errorf("must be of type %s", to.Kind())
	}
	return nil
}

func fillStruct(to reflect.Value, from any) error {
	indexes := fieldIndexes()[to.Type()]
	fields, ok := from.(map[string]any)
	if !ok && indexes != nil {
		return errors.New("must be an object")
	}
	for name, value := range fields {
		if index := indexes[name]; index != nil {
			if err := fill(to.FieldByIndex(index), value); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	return nil
}
