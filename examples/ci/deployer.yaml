# Who submits the manifests, for the rules that read the requester.
apiVersion: cli.kyverno.io/v1alpha1
kind: UserInfo
metadata: {name: deployer}
userInfo:
  username: system:serviceaccount:ci:deployer
