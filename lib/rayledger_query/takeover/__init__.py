"""The query behind `plan`: what `manage` would change if it took over now."""
