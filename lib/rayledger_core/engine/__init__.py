"""The engine that runs planners and diagnosis rules over a view, live and in replay."""
