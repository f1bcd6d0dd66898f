"""The rayledger command."""
