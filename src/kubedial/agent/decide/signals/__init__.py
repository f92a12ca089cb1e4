"""The health signals that a trial checks, and the symptoms that they report."""
