"""The planner, which decides every write that the controller makes."""
