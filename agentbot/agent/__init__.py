"""The loop, the model client and history. Nothing here knows a platform."""
