"""Turns the config's grants into a boundary."""

from collections.abc import Sequence
from pathlib import Path

from agentbot.config.sandbox import Grant
from agentbot.config.settings import Settings
from agentbot.core.hosts import parse_service, with_port
from agentbot.sandbox.boundary import Boundary
from agentbot.sandbox.limits import Limits
from agentbot.sandbox.network.rule import Reach
from agentbot.sandbox.secrets.swap import Secret


def make_boundary(
    settings: Settings,
    workspace: Path,
    grants: list[Grant],
    network: str | list[str] = "public",
    opened: Sequence[str] = (),
) -> Boundary:
    secrets = {
        name: Secret(f"agentbot-placeholder-{name}-0", secret.value.get_secret_value(), secret.hosts)
        for grant in grants
        for name, secret in grant.secrets.items()
    }
    services = [parse_service(host).host for secret in secrets.values() for host in secret.hosts]
    hosts = [with_port(host.range[0] if host.range else host.name, host.port) for host in services]
    hosts += [host for grant in grants for host in grant.hosts]
    env = {name: value for grant in grants for name, value in grant.env.items()}
    sandbox = settings.sandbox
    return Boundary(
        workspace,
        writable=tuple(folder for grant in grants for folder in grant.folders),
        readable=tuple(folder for grant in grants for folder in grant.read_only),
        hidden=settings.private_paths,
        shared=settings.writable_folders,
        env=env | {name: secret.placeholder for name, secret in secrets.items()},
        reach=Reach(network if isinstance(network, list) else None, hosts, list(opened), offline=network == "none"),
        secrets=tuple(secrets.values()),
        limits=Limits(sandbox.max_memory_mb, sandbox.max_processes, sandbox.keep_free_mb),
    )
