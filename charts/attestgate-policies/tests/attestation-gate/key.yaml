# The private half of this key was thrown away. images/ holds what "cosign save" wrote of images it signed.
apiVersion: v1
kind: Secret
metadata: {name: release-key, namespace: attestgate}
stringData:
  cosign.pub: |
    -----BEGIN PUBLIC KEY-----
    MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEys1HdNpAm/PbuDnEhaxX+5M8oufT
    WR3i1PMBYr0dFgJ7xhVgCm1PWy5IzKsW455lE0qrJD6JyzXxAdTGRUxClg==
    -----END PUBLIC KEY-----
