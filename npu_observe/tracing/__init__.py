"""Turns allocations into OpenTelemetry traces, and keeps the recent ones."""
