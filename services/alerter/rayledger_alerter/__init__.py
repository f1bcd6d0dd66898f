"""The alerter: turns incidents into alerts, and delivers each at least once."""
