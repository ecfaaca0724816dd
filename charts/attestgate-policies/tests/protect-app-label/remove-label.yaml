# In a test, an update's old object is the resource as written. This policy makes the edit.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: remove-label}
spec:
  rules:
    - name: edit
      match: {any: [{resources: {kinds: [Namespace], names: [unlabelled]}}]}
      mutate:
        patchesJson6902: '[{"op": "remove", "path": "/metadata/labels/tendtech.io~1app"}]'
