apiVersion: v2
name: rayledger
description: An event-sourced control plane for Ray on Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
