"""Moves kept-alive clients off the pods that no longer get the traffic."""
