package policy_test

import (
	"context"
	"fmt"
	"log"

	"sigs.k8s.io/yaml"

	"github.com/attestgate/attestgate/policy"
	"github.com/attestgate/attestgate/policy/api"
)

func Example() {
	var written api.Policy
	err := yaml.UnmarshalStrict([]byte(`
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: team-label}
spec:
  rules:
    - name: required
      match: {any: [{resources: {kinds: [Pod]}}]}
      validate:
        failureAction: Enforce
        message: Name the team.
        pattern: {metadata: {labels: {team: "?*"}}}
`), &written)
	if err != nil {
		log.Fatal(err)
	}
	compiled, err := policy.Compile(&written)
	if err != nil {
		log.Fatal(err)
	}
	set := policy.NewSet([]*policy.Policy{compiled}, nil)

	pod, err := policy.Decode([]byte(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}}`))
	if err != nil {
		log.Fatal(err)
	}
	var engine policy.Engine
	for _, result := range engine.Validate(context.Background(), set, policy.NewRequest(pod)) {
		fmt.Println(result.Blocks(), result.Message)
	}
	// Output: true validation error: Name the team. rule required failed at path /metadata/labels/
}
