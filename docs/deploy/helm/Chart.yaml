apiVersion: v2
name: ringmill
description: A Kafka-compatible log broker
version: 0.1.0
appVersion: 0.1.0
# For the label that gives a pod its index.
kubeVersion: ">=1.28.0-0"
