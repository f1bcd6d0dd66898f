"""Polls Ray for the state of RayJobs, and submits and stops them."""
