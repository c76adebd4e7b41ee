"""One implementation for each value of `--driver`."""
