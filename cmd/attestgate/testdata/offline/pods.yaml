apiVersion: v1
kind: Pod
metadata: {name: good}
spec:
  containers:
    - {name: web, image: "nginx:1.27"}
---
apiVersion: v1
kind: Pod
metadata: {name: bad}
spec:
  containers:
    - name: web
      image: nginx:latest
