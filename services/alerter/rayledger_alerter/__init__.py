"""The alerter: delivers incidents, at least once."""
