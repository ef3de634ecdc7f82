"""The state of each dataset: status, incidents, lateness and figures."""
