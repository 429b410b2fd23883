"""A Claude agent for Telegram, Discord, Slack and Matrix that always listens."""
