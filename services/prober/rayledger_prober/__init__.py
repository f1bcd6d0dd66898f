"""The prober: asks Ray heads how they are, and carries out the actions meant for Ray."""
