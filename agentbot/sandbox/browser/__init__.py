"""A workspace's browser.

The daemon uses `client` and `pool`. The rest runs inside the sandbox, where agentbot's other folders are out of sight,
so it imports only Playwright, the standard library and its neighbours.
"""
