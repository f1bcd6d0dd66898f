"""The query behind `logs` and its page: what was saved of the output of an object and its children."""
