"""The prober: polls Ray heads for their state, and carries out the actions that are addressed to Ray."""
