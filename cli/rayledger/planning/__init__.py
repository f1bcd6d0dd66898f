"""What `rayledger plan` looks at, concludes and prints."""
