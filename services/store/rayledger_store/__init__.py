"""The store: appends the stream to SQL, and answers questions about the past."""
