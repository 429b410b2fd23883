"""Chat platforms behind one small protocol. Nothing here knows of agents."""
