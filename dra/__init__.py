"""The driver core. Internal: nothing here is a public interface."""

__all__: list[str] = []
