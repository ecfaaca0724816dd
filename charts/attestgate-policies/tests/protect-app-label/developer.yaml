apiVersion: cli.kyverno.io/v1alpha1
kind: UserInfo
metadata: {name: developer}
userInfo: {username: developer, groups: ["developers"]}
