"""The stored files: raw deliveries, generations and evidence."""
