"""Runs each sandbox as a pod. See docs/kubernetes.md."""
