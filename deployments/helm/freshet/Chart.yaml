apiVersion: v2
name: freshet
description: Keeps Redis true to MySQL
type: application
version: 0.1.0
appVersion: dev
kubeVersion: ">=1.21.0-0"
