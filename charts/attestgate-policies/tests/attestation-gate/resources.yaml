apiVersion: v1
kind: Pod
metadata: {name: released, namespace: shop}
spec:
  containers:
    - {name: web, image: "registry.tendtech.example/shop/web:released"}
---
apiVersion: v1
kind: Pod
metadata: {name: unsigned, namespace: shop}
spec:
  containers:
    - {name: web, image: "registry.tendtech.example/shop/web:unsigned"}
---
apiVersion: v1
kind: Pod
metadata: {name: unattested, namespace: shop}
spec:
  containers:
    - {name: web, image: "registry.tendtech.example/shop/web:unattested"}
---
apiVersion: v1
kind: Pod
metadata: {name: other-builder, namespace: shop}
spec:
  containers:
    - {name: web, image: "registry.tendtech.example/shop/web:other-builder"}
---
apiVersion: v1
kind: Pod
metadata: {name: outside-the-gate, namespace: tooling}
spec:
  containers:
    - {name: web, image: "registry.tendtech.example/shop/web:unsigned"}
