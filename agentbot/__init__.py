"""A Claude agent for Telegram and Discord that always listens."""
