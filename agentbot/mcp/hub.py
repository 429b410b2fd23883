from agentbot.services import Services


class McpHub:
    @classmethod
    async def restored(cls, services: Services) -> "McpHub":
        raise NotImplementedError

    async def run(self) -> None:
        raise NotImplementedError
