package tree

import (
	"encoding/json"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Decode parses JSON into a tree. A duplicate key is an error.
func Decode(data []byte) (any, error) {
	var node any
	err := jsonv2.Unmarshal(data, &node, jsontext.AllowInvalidUTF8(true))
	return node, err
}

// From converts any value that encodes as JSON into a tree.
func From(value any) (any, error) {
	encoded, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return Decode(encoded)
}

// Into converts a tree into a Go type. A field that the type lacks is an error.
func Into(node, target any) error {
	encoded, err := json.Marshal(node)
	if err != nil {
		return err
	}
	return jsonv2.Unmarshal(encoded, target, jsonv2.RejectUnknownMembers(true))
}
