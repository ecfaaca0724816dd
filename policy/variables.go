package policy

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/attestgate/attestgate/policy/internal/cond"
	"github.com/attestgate/attestgate/policy/internal/template"
)

var (
	builtInVariables = []string{"request", "images", "serviceAccountName", "serviceAccountNamespace", "@"}
	userFields       = []string{"userInfo", "roles", "clusterRoles"}
	loopVariable     = regexp.MustCompile(`^element(Index)?\d*$`)
)

// variableUse tracks, while a rule is compiled, which variables exist and what it reads.
type variableUse struct {
	// defined holds the names beyond the built-in ones; anyName is set where an attestation supplies them.
	defined []string
	anyName bool
	loops   int
	origins template.Origins
	// user, object and change say that the rule reads the sender, the object, and the operation or old object.
	user, object, change bool
	// celUser is user for CEL, which may run in a scan, and absence says that CEL asks whether there is an object.
	celUser, absence bool
	managedFields    bool
}

func newVariableUse() variableUse {
	origins := template.Origins{"image": template.FromRequest}
	for _, name := range builtInVariables {
		origins[name] = template.FromRequest
	}
	return variableUse{origins: origins}
}

// reads notes what compiled reads from the scope, and refuses an expression that can find nothing.
func (c *compiler) reads(path *field.Path, compiled template.Visitor) {
	compiled.Visit(func(e *template.Expression) { c.readsOne(path, e) })
}

func (c *compiler) readsOne(path *field.Path, e *template.Expression) {
	use, paths, known := &c.variables, e.Paths(), false
	use.origins.Trace(e)
	use.managedFields = use.managedFields || expressionReadsManagedFields(e)
	for _, read := range paths {
		read = append(slices.Clip(read), "", "")
		root, name := read[0], read[1]
		known = known || root == "" || use.anyName || slices.Contains(builtInVariables, root) ||
			slices.Contains(use.defined, root) || use.loops > 0 && loopVariable.MatchString(root)
		use.user = use.user || strings.HasPrefix(root, "serviceAccountName") || root == "request" && slices.Contains(userFields, name)
		use.object = use.object || root == "images" || root == "request" && name == "object"
		use.change = use.change || root == "request" && (name == "" || name == "operation" || name == "oldObject")
	}
	// A function such as not_null may be given a name that is meant to be missing.
	if len(paths) > 0 && !known && !strings.Contains(e.String(), "(") {
		c.check(path, fmt.Errorf("unknown variable %q in %q", paths[0][0], e))
	}
}

// The methods below compile one field each. After a fault they return nil, and the policy is never run.

func (c *compiler) text(source string, path *field.Path) *template.Text {
	text, err := template.Parse(source)
	if c.check(path, err) {
		c.reads(path, text)
	}
	return text
}

func (c *compiler) value(node any, path *field.Path) *template.Value {
	return c.quoted(node, nil, path)
}

// quoted is value for a tree in which text can have a meaning.
func (c *compiler) quoted(node any, syntax template.Syntax, path *field.Path) *template.Value {
	value, err := template.Compile(node, syntax)
	if c.check(path, err) {
		c.reads(path, value)
	}
	return value
}

// expression compiles JMESPath over the scope.
func (c *compiler) expression(source string, path *field.Path) *template.Expression {
	e, err := template.ParseExpression(source)
	if c.check(path, err) {
		c.reads(path, e)
	}
	return e
}

// filter compiles JMESPath over some data, or returns nil if there is none.
func (c *compiler) filter(source string, path *field.Path) *template.Expression {
	if source == "" {
		return nil
	}
	filter, err := template.ParseExpression(source)
	if c.check(path, err) {
		filter.Visit(func(e *template.Expression) {
			if e != filter {
				c.readsOne(path, e)
			}
		})
	}
	return filter
}

// conditions returns nil if there are none.
func (c *compiler) conditions(raw *apiextensionsv1.JSON, path *field.Path) *cond.Conditions {
	if raw == nil {
		return nil
	}
	return c.conditionTree(c.decode(raw, path), path, restricts)
}

// effect is what conditions do to a request when they hold.
type effect bool

const restricts, admits effect = false, true

func (c *compiler) conditionTree(node any, path *field.Path, holding effect) *cond.Conditions {
	conditions, err := cond.Compile(node, cond.Use{Origins: c.variables.origins, Admits: holding == admits})
	if c.check(path, err) {
		c.reads(path, conditions)
	}
	return conditions
}
