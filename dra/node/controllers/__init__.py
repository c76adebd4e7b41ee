"""Background loops that each keep one thing on this node correct."""
