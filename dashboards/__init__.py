"""Generates the Grafana dashboards and Prometheus rules. Run `python -m dashboards`."""
