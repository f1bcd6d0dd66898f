"""Who is asking, and how much of the ledger they may see. Kubernetes decides both."""
