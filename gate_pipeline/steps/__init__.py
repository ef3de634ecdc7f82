"""The four steps. Read land, build, audit and publish, in that order.

`planning` and `decision_log` serve the last two. Each other module is one variation of the steps: an amendment, a
release group's members, a merge, a withdrawal, a compaction or an erasure.
"""
