"""What the commands read from a cluster and do to it.

Nothing here prints. Functions return notes, and long ones take a callback for their progress.
"""
