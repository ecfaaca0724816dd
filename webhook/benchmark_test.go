package webhook

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/attestgate/attestgate/webhook/webhooktest"
)

// typicalPod is a Pod as the API server sends it: defaulted, and with managedFields.
func typicalPod(images ...string) string {
	var containers, fields []string
	for i, image := range images {
		containers = append(containers, fmt.Sprintf(`{name: c%d, image: %q, imagePullPolicy: IfNotPresent, args: [--port=8080, --verbose],
			ports: [{containerPort: 8080, protocol: TCP}], env: [{name: MODE, value: production}, {name: REGION, value: north}],
			resources: {requests: {cpu: 100m, memory: 64Mi}, limits: {cpu: 500m, memory: 128Mi}},
			securityContext: {allowPrivilegeEscalation: false, runAsNonRoot: true, capabilities: {drop: [ALL]}},
			volumeMounts: [{name: token, readOnly: true, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}],
			terminationMessagePath: /dev/termination-log, terminationMessagePolicy: File}`, i, image))
		fields = append(fields, fmt.Sprintf(`'k:{"name":"c%d"}': {.: {}, "f:args": {}, "f:image": {}, "f:imagePullPolicy": {}, "f:name": {},
			"f:env": {.: {}, 'k:{"name":"MODE"}': {.: {}, "f:name": {}, "f:value": {}}, 'k:{"name":"REGION"}': {.: {}, "f:name": {}, "f:value": {}}},
			"f:ports": {.: {}, 'k:{"containerPort":8080,"protocol":"TCP"}': {.: {}, "f:containerPort": {}, "f:protocol": {}}},
			"f:resources": {.: {}, "f:limits": {.: {}, "f:cpu": {}, "f:memory": {}}, "f:requests": {.: {}, "f:cpu": {}, "f:memory": {}}},
			"f:securityContext": {.: {}, "f:allowPrivilegeEscalation": {}, "f:capabilities": {.: {}, "f:drop": {}}, "f:runAsNonRoot": {}},
			"f:terminationMessagePath": {}, "f:terminationMessagePolicy": {}}`, i))
	}
	return fmt.Sprintf(`{apiVersion: v1, kind: Pod, status: {}, metadata: {namespace: shop, name: web, labels: {app: web, tier: front},
		managedFields: [{manager: kubectl, operation: Update, apiVersion: v1, time: "2026-01-01T00:00:00Z", fieldsType: FieldsV1,
			fieldsV1: {"f:metadata": {"f:labels": {.: {}, "f:app": {}, "f:tier": {}}}, "f:spec": {"f:containers": {%s}, "f:dnsPolicy": {},
				"f:enableServiceLinks": {}, "f:restartPolicy": {}, "f:schedulerName": {}, "f:securityContext": {}, "f:terminationGracePeriodSeconds": {}}}}]},
		spec: {containers: [%s], restartPolicy: Always, terminationGracePeriodSeconds: 30, dnsPolicy: ClusterFirst, serviceAccountName: default,
			securityContext: {}, schedulerName: default-scheduler, priority: 0, enableServiceLinks: true, preemptionPolicy: PreemptLowerPriority,
			tolerations: [{key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 300},
				{key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 300}],
			volumes: [{name: token, projected: {defaultMode: 420, sources: [{serviceAccountToken: {expirationSeconds: 3607, path: token}},
				{configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}}]}}]}}`, strings.Join(fields, ","), strings.Join(containers, ","))
}

// BenchmarkWarmAdmission is both phases for a Pod whose two images are verified and pinned, without TLS.
func BenchmarkWarmAdmission(b *testing.B) {
	f := newFixture(b, imagePolicy)
	benchmark(b, f, typicalPod(f.release("web:v1").String(), f.release("sidecar:v1").String()), `"allowed":true`, "/mutate", "/validate")
}

// BenchmarkDenial is the validating phase for a Pod that breaks ten rules.
func BenchmarkDenial(b *testing.B) {
	var policies []string
	for i := range 10 {
		policies = append(policies, strings.Replace(labelPolicy, "labels}", fmt.Sprint("labels-", i, "}"), 1))
	}
	benchmark(b, newFixture(b, policies...), typicalPod("nginx", "envoy"), `"allowed":false`, "/validate")
}

func benchmark(b *testing.B, f *fixture, manifest, want string, paths ...string) {
	f.Log = slog.New(slog.NewJSONHandler(io.Discard, nil))
	request := webhooktest.NewRequest(manifest)
	webhooktest.Admit(f, request)
	review := webhooktest.Encode(request)
	b.ReportAllocs()
	for b.Loop() {
		for _, path := range paths {
			recorder := httptest.NewRecorder()
			call, _ := http.NewRequest(http.MethodPost, path+"?timeout=10s", bytes.NewReader(review))
			if f.ServeHTTP(recorder, call); !bytes.Contains(recorder.Body.Bytes(), []byte(want)) {
				b.Fatalf("answered %s", recorder.Body)
			}
		}
	}
	b.ReportMetric(float64(len(review)), "review-bytes")
}
