"""Finding out whether a cluster that asks for idle termination is in use."""
