"""Keeps the few fields that the controller needs of each kind of object. No value is changed later."""
