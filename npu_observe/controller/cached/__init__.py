"""Keeps the few fields that the controller and `status` need of each kind of object. None changes later."""
