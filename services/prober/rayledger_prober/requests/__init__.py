"""Reads Serve's metrics from the pods of each RayService, and publishes what callers got."""
