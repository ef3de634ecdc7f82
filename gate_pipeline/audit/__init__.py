"""Measuring a candidate against the rules of its contract."""
