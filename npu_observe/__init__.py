"""Share and watch NPUs on Kubernetes. The command line is the public interface; modules are internal."""

__version__ = "0.1.0"
__all__ = ["__version__"]
