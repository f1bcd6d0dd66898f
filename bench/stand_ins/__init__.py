"""Stand-ins for a node and for Ray's heads, so that a small machine can hold thousands of pods.

The API server and its controllers are real. Run them inside the development cluster.
"""
