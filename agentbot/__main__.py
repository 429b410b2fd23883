from agentbot.cli import main

main()
