"""Everything that is stored: events, manifests, evidence and reports."""
