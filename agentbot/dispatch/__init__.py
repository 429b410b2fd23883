"""From the channels to the conversations and back: access, commands, delivery and progress."""
