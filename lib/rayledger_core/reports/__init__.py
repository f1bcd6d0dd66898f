"""History as people read it: timelines, chart lanes and postmortems."""
