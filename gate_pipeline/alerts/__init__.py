"""What each team must be told, and sending it."""
