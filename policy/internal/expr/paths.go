package expr

import (
	"slices"
	"strings"

	jp "github.com/kyverno/go-jmespath"

	"github.com/attestgate/attestgate/policy/internal/tree"
)

// readWhole records what ast reads when its current value is at the path at, and its result is used whole.
// The root is the empty path; nil is a value that is not a plain part of the root.
func (e *Expr) readWhole(ast jp.ASTNode, at []string) {
	path := e.read(ast, at)
	if path != nil && !slices.ContainsFunc(e.paths, func(p []string) bool { return slices.Equal(p, path) }) {
		e.paths = append(e.paths, path)
	}
}

// read is like readWhole, but returns the path of the result, which the caller may extend.
func (e *Expr) read(ast jp.ASTNode, at []string) []string {
	if at == nil {
		return nil
	}
	switch ast.NodeType {
	case jp.ASTField:
		return append(slices.Clip(at), ast.Value.(string))
	case jp.ASTCurrentNode, jp.ASTIdentity, jp.ASTIndex, jp.ASTSlice:
		if len(at) == 0 {
			return []string{"@"}
		}
		if ast.NodeType == jp.ASTCurrentNode || ast.NodeType == jp.ASTIdentity {
			return at
		}
		e.readWhole(jp.ASTNode{NodeType: jp.ASTIdentity}, at)
	case jp.ASTSubexpression, jp.ASTIndexExpression, jp.ASTPipe:
		left, before := e.read(ast.Children[0], at), len(e.paths)
		right := e.read(ast.Children[1], left)
		if right == nil && len(e.paths) == before {
			e.readWhole(jp.ASTNode{NodeType: jp.ASTIdentity}, left) // looked up, though nothing below it is
		}
		return right
	case jp.ASTProjection, jp.ASTFilterProjection, jp.ASTValueProjection:
		e.readWhole(ast.Children[0], at)
	case jp.ASTExpRef: // runs on the items of another argument
	default:
		for _, child := range ast.Children {
			e.readWhole(child, at)
		}
	}
	return nil
}

// yielded returns the text of the literals in ast that may end up in its result.
func yielded(ast jp.ASTNode) string {
	from := ast.Children
	switch name, _ := ast.Value.(string); {
	case ast.NodeType == jp.ASTLiteral:
		var texts []string
		tree.MapStrings(ast.Value, func(_ []string, s string) string { texts = append(texts, s); return s })
		return strings.Join(texts, "")
	case ast.NodeType == jp.ASTKeyValPair:
		return name + yielded(from[0])
	case ast.NodeType == jp.ASTComparator || ast.NodeType == jp.ASTNotExpression || ast.NodeType == jp.ASTFunctionExpression && name == "random":
		from = nil
	case ast.NodeType == jp.ASTFilterProjection:
		from = from[:2]
	case ast.NodeType != jp.ASTFunctionExpression || slices.Contains([]string{"join", "not_null", "merge", "map", "object_from_lists"}, name):
	case strings.HasPrefix(name, "regex_replace"):
		from = from[1:]
	case strings.HasPrefix(name, "replace"):
		from = []jp.ASTNode{from[0], from[2]}
	default: // the others work on their first argument
		from = from[:min(1, len(from))]
	}
	var text strings.Builder
	for _, child := range from {
		text.WriteString(yielded(child))
	}
	return text.String()
}
