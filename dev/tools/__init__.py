"""Programs for developers. None of them is in the wheel."""
