"""What the platforms that fill `Message.pointers` agree on. Each finds and fetches the messages in its own way."""

from typing import Literal

from channels.messages import Message

LOOK_BACK = 10  # messages among which a bot's post counts as "above"
MAX_ABOVE = 3
# A message that is missing and one that is closed to the sender look the same, so that neither leaks.
CLOSED = "it is gone, or the sender or the bot may not read it"

Kind = Literal["link", "reply", "starter", "above"]
RELATIONS: dict[Kind, str] = {
    "link": "linked to",
    "reply": "replied to",
    "starter": "that this thread was opened on",
    "above": "posted shortly before, which may or may not be meant",
}


def needs_pointers(message: Message) -> bool:
    """Whether the model will answer it. The words after /new open the new conversation."""
    opens_conversation = message.command == "new" and bool(message.argument)
    return message.addressed and (not message.command or opens_conversation)
