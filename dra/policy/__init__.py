"""The rules that decide health and what is allocatable. The daemon and `doctor` both use them."""
