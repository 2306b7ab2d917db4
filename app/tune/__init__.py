"""Which draft, and how long, for a set of prompts."""
