"""Rules to measurements, on the relations that it is handed: one module per rule family."""
