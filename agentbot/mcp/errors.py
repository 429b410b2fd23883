"""What can go wrong with a sign-in. Catching these does not load the SDK."""

from agentbot.core.errors import OperatorError


class SignInError(OperatorError):
    """Its text may quote the server."""


class SignInOutage(SignInError):
    """Trying later may help."""


class NeedsSignIn(SignInError):
    pass
