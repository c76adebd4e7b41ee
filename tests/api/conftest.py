from tests.support.served_node import node  # noqa: F401
