# Copy the parts that you need into your config.yaml. Every key is optional, and docs/config.md lists them all.
# `agentbot init` makes that file, and a .env beside it for secrets; `agentbot doctor` says where they are.
# ${NAME} reads a variable from .env or from the environment.

# model:
#   name: claude-sonnet-5-6            # the key comes from ANTHROPIC_API_KEY
#   fallback: claude-haiku-5-5         # asked when the first stays unavailable

# Other models are named provider:model, such as openai:gpt-5.6 with OPENAI_API_KEY. See docs/models.md.
# providers:
#   local:
#     api: chat_completions
#     base_url: http://127.0.0.1:8080/v1

limits:
  daily_usd: 20                        # the bot pauses here, until an owner says to go on

# data_dir: ./data                     # default: your user data folder
# timezone: Europe/Berlin              # default: the machine's

# A platform's token in .env is enough to turn it on, and the console then shows a pairing code.
# To name people by their ids instead, list them. The first is the owner.
# telegram:
#   token: ${TELEGRAM_BOT_TOKEN}
#   allow: [1001, 1002]
# discord:
#   token: ${DISCORD_BOT_TOKEN}
#   allow: [1001]
# slack:
#   token: ${AGENTBOT_SLACK_TOKEN}
#   app_token: ${AGENTBOT_SLACK_APP_TOKEN}
#   allow: [U012AB3CD]
# matrix:
#   homeserver: https://matrix.example.org
#   token: ${AGENTBOT_MATRIX_TOKEN}
#   allow: ["@ann:example.org"]

# Settings for one chat.
# chats:
#   telegram:-100500:
#     open: true                       # serve every member, not only allowed people
#     prompt: Answer in German.

# Commands reach only their workspace and the public internet. A grant gives them more, by default in the owner's
# private chats alone.
# grants:
#   - folders: [~/projects/site]
#     read_only: [~/notes]
#     hosts: [nas.lan]
#     secrets:                         # commands can use these, but not read them
#       GH_TOKEN: {value: "${GH_TOKEN}", hosts: [github.com, api.github.com]}

# A named job becomes a tool of its own, here start_deploy. Only that job gets its variables.
# jobs:
#   named:
#     - name: deploy
#       description: Deploy the site to staging or production.
#       input_schema:
#         type: object
#         properties:
#           target: {type: string, enum: [staging, production]}
#         required: [target]
#       command: /opt/site/deploy.sh "$ARG_TARGET"   # not in the workspace, where the model could change it
#       env:
#         DEPLOY_TOKEN: ${DEPLOY_TOKEN}
#       approval: true                 # an owner confirms each run

# Kinds of sub-agent.
# agents:
#   roles:
#     reviewer:
#       prompt: Review the change, and report only real faults.
#       tools: [read_file, shell]

# MCP servers. A block from another client can be pasted as it is.
# mcpServers:
#   tracker:
#     url: https://mcp.example.com/mcp
#     headers:
#       Authorization: Bearer ${TRACKER_TOKEN}

# http:
#   port: 8765                         # for the owner's page, hooks, /healthz and /metrics, on loopback

# log:
#   format: json
