apiVersion: v1
kind: Namespace
metadata: {name: unlabelled, labels: {tendtech.io/app: shop}}
---
apiVersion: v1
kind: Namespace
metadata: {name: still-labelled, labels: {tendtech.io/app: shop}}
