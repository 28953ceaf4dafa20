"""Runs each sandbox as a pod. See docs/operations/kubernetes.md."""
