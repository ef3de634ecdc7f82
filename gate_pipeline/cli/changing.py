"""Commands for changing a contract."""
