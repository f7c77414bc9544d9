"""Small pure functions: returns, value transforms, schedules and running statistics."""
