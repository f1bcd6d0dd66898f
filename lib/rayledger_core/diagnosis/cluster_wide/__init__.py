"""The rules about causes that lie outside any one Ray object. Each is one incident, however many it hits."""
