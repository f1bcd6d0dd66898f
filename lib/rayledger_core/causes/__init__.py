"""What an error or a failed attempt of a job comes down to. Incidents report it, and the job planner retries by it."""
