package expr

import (
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	jp "github.com/kyverno/go-jmespath"

	"github.com/attestgate/attestgate/policy/internal/tree"
)

const document = `{"a":{"a":[{"a":2,"b":"y"},{"a":1,"b":"x","c":[1,[2]]},{"a":1,"b":"z"}],"b":{"c":null,"a":"s"},"c":0},
	"b":[[3,1],[],{"a":[{"b":true}]},null,"s"],"c":[2,3,1]}`

var forms = strings.Split(`X.F;X.F;X.F.F;X[0];X[-1];X[7];X[1:];X[::-1];X[];X[].F;X[*];X[*].F;X.*;X.*.F;X[?X];X[?X].F;[X];[X, X];X.[F, F];`+
	`X.{k: X, l: X};X || X;X && X;!X;(X);X | X;X == X;X != X;X < X;X <= X;X > X;X >= X;length(X);contains(X, 's');keys(X);values(X);`+
	`not_null(X, X);to_array(X);to_string(X);type(X);reverse(X);sort(X);max(X);join(',', X);merge(X, X);map(&X, X);`+
	`sort_by(X, &F);min_by(X, &F);max_by(X, &F)`, ";")

func randomExpression(random *rand.Rand, depth int) (source string) {
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	if depth == 0 {
		return pick("a", "a", "a.a", "a.a", "b", "c", "missing", "@", "`1`", "'s'", "`[]`")
	}
	for _, c := range pick(forms...) {
		switch c {
		case 'X':
			source += randomExpression(random, random.IntN(depth))
		case 'F':
			source += pick("a", "b", "c")
		default:
			source += string(c)
		}
	}
	return source
}

// orderedLibrary is the library with objects read in key order, and sort_by given a copy.
func orderedLibrary() (*jp.FunctionCaller, func(jp.ASTNode) jp.ASTNode) {
	caller := jp.NewFunctionCaller()
	register := func(name string, types jp.JpType, f func(any) any) {
		caller.Register(jp.FunctionEntry{Name: name, Arguments: []jp.ArgSpec{{Types: []jp.JpType{types}}}, Handler: func(a []any) (any, error) { return f(a[0]), nil }})
	}
	values := func(v any) any { return sortedValues(&run{left: budget}, v.(map[string]any)) }
	register("keys", jp.JpObject, func(v any) any { return toList(sortedKeys(&run{left: budget}, v.(map[string]any))) })
	register("values", jp.JpObject, values)
	register("copy", jp.JpArray, func(v any) any { return append([]any{}, v.([]any)...) })
	call := func(name string, arg jp.ASTNode) jp.ASTNode {
		return jp.ASTNode{NodeType: jp.ASTFunctionExpression, Value: name, Children: []jp.ASTNode{arg}}
	}
	var rewrite func(jp.ASTNode) jp.ASTNode
	rewrite = func(n jp.ASTNode) jp.ASTNode {
		for i := range n.Children {
			n.Children[i] = rewrite(n.Children[i])
		}
		if n.NodeType == jp.ASTValueProjection { // a filter forgives its left side in the same way
			n.NodeType, n.Children[0] = jp.ASTFilterProjection, call("values", n.Children[0])
			n.Children = append(n.Children, jp.ASTNode{NodeType: jp.ASTLiteral, Value: true})
		} else if n.NodeType == jp.ASTFunctionExpression && n.Value == "sort_by" {
			n.Children[0] = call("copy", n.Children[0])
		}
		return n
	}
	return caller, rewrite
}

func TestAgreesWithLibraryAndNeverWrites(t *testing.T) {
	caller, rewrite := orderedLibrary()
	random, data, nonEmpty := rand.New(rand.NewPCG(1, 2)), parse(document), 0
	for range 50_000 {
		source := randomExpression(random, 4)
		ast, err := jp.NewParser().Parse(source)
		if err != nil {
			continue
		}
		got, gotErr := must(Compile(source)).Search(data, scope{})
		func() {
			defer func() { _ = recover() }() // the library panics where we give an error
			want, wantErr := jp.NewInterpreter().Execute(rewrite(ast), data, jp.WithFunctionCaller(caller))
			_, missing := wantErr.(jp.NotFoundError) //nolint:errorlint // as the library does
			if !reflect.DeepEqual(got, want) || (gotErr == nil) != (wantErr == nil) || IsNotFound(gotErr) != missing ||
				missing && gotErr.Error() != wantErr.Error() {
				t.Fatalf("%s\n got %v, %v\nwant %v, %v", source, got, gotErr, want, wantErr)
			}
			if truthy(want) {
				nonEmpty++
			}
		}()
	}
	if nonEmpty < 5000 || !tree.Equal(data, parse(document)) {
		t.Errorf("%d results were not empty, and the document is now %v", nonEmpty, data)
	}
}

func FuzzSearch(f *testing.F) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 20 {
		f.Add(randomExpression(random, 3))
	}
	f.Add("divide(add('1Gi', `2`), sum(c))")
	f.Add("regex_replace_all('(.)', random('a[b-c]{2}'), '$1')")
	f.Fuzz(func(t *testing.T, source string) {
		e, err := Compile(source)
		if err != nil || strings.Contains(source, "is_external_url") { // would ask a resolver
			return
		}
		data := parse(document)
		if _, err := e.Search(data, scope{}); err != nil && strings.HasPrefix(err.Error(), "expression failed") {
			t.Errorf("panicked: %v", err)
		}
		if !tree.Equal(data, parse(document)) {
			t.Error("changed the document")
		}
	})
}
