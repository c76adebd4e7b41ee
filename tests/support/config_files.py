"""Reads the operator's two files with the daemon's own reader."""

from dra.model.options import DriverMode, NodeOptions
from dra.node.config_watcher import ConfigWatcher


def _read(node="node-1", **paths):
    """An observer has no last good configuration to fall back on, so a mistake is raised."""
    options = NodeOptions(node_name=node, driver=DriverMode.OBSERVE_ONLY, **paths)
    return ConfigWatcher(options, lambda: None).current


def load_config(path, node):
    return _read(node, config=path).config


def load_templates(path):
    return _read(templates=path).templates
