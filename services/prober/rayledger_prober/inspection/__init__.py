"""Looks inside a Ray cluster for what diagnosis needs. `inspector` decides when, and the rest fetch and read."""
