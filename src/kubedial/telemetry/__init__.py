"""What both daemons tell the outside about themselves: metrics and health."""
