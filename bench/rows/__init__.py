"""One module for each kind of work. Each has `async def run(bench)`."""
