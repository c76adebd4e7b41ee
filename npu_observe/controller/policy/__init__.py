"""Carries out the NpuClusterPolicy: it upgrades the nodes, and reports how the components stand."""
