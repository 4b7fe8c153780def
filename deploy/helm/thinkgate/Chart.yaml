apiVersion: v2
name: thinkgate
description: A proxy for reasoning models, between an ingress and a model server
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
