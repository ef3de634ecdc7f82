"""Compose and send each team's alerts."""
