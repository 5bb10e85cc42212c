apiVersion: v2
name: perfleet
description: perf record for a whole fleet, with an agent on every node and collectors that keep its samples
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [profiling, perf]
