"""Reports for people and programs. Nothing here decides anything."""
