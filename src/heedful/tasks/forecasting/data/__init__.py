"""Series, their splits by time, and windows."""
