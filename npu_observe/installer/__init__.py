"""Does one step of an upgrade on a node, in a pod that the controller has started there."""
