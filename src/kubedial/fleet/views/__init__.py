"""What `plan`, `status` and `doctor` show. They use the planner's own results."""
