"""Following RayJobs in Ray, and submitting and stopping them."""
