"""The lesson, and the single passes that it shows."""
