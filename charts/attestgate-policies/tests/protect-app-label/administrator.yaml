apiVersion: cli.kyverno.io/v1alpha1
kind: UserInfo
metadata: {name: administrator}
userInfo: {username: administrator, groups: ["system:masters"]}
