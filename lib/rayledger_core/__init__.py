"""The pure core: view, planners, builders, diagnoses and replay. It does no I/O and reads no clock."""
