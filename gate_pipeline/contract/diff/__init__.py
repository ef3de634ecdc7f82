"""What changed between two versions of a contract, and whether that needs approval."""
