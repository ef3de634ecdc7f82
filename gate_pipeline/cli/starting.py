"""Commands for getting started."""
