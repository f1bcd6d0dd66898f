"""What `incidents` and `why` share."""
