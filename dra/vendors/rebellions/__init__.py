"""This package supports Rebellions ATOM and REBEL chips."""
