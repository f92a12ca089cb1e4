"""Checks the content of the other files that a kubelet reads at its start.

These files hold keys and passwords, and the findings are published. So no message quotes a value
that could be one, and none passes on a parser's own words.
"""
