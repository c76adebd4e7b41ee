"""Allocations as OpenTelemetry traces, and the store of recent ones."""
