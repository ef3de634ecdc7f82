"""The source of truth: events, locks, queries, and the restricted files that events name."""
