"""The decision, and the waivers that it heeds. Pure: nothing here reads a file, the ledger or the clock."""
