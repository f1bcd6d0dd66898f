"""The events that rayledger's services exchange and store, and the subjects they travel on."""
