"""Metrics, status and progress."""
