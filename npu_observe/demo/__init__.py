"""The real daemon, with stand-ins for the API server, the scheduler, kubelet and tenants."""
