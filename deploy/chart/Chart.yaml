apiVersion: v2
name: kerf
description: Shares GPUs between pods
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
