"""The four steps. Read land, build, audit and publish, in that order."""
