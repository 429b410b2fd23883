"""The life cycle of tool calls and jobs, and a runner for each kind."""
