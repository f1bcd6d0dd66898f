"""The work of the row `releases`."""
