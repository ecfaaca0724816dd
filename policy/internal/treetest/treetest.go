// Package treetest makes JSON trees for tests, from YAML or at random.
package treetest

import (
	"math/rand/v2"

	"sigs.k8s.io/yaml"
)

// Parse reads YAML into a T, and panics if it cannot.
func Parse[T any](text string) (v T) {
	if err := yaml.Unmarshal([]byte(text), &v); err != nil {
		panic(text + ": " + err.Error())
	}
	return v
}

// Pick returns one of the choices.
func Pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// Random returns a small tree. Its keys and values are few, so that two such trees overlap.
func Random(random *rand.Rand, depth int) any {
	switch kind := random.IntN(4); {
	case depth == 0 || kind == 0:
		return Pick[any](random, "x", "y", 1.0, 2.5, true, nil)
	case kind == 1:
		items := make([]any, random.IntN(4))
		for i := range items {
			items[i] = Random(random, depth-1)
		}
		return items
	}
	return Object(random, depth)
}

// Object is like [Random], but always returns an object.
func Object(random *rand.Rand, depth int) map[string]any {
	fields := map[string]any{}
	for range random.IntN(5) {
		fields[Pick(random, "a", "b", "c/~1")] = Random(random, depth-1)
	}
	return fields
}
