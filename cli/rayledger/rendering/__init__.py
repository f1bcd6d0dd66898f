"""Text and JSON forms of the query results that several commands share."""
