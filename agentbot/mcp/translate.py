"""From MCP's names, tools and results to what the model's API accepts."""

import asyncio
import base64
import hashlib
import mimetypes
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from agentbot.core.content import Block, text_block
from agentbot.core.text import defuse, head_and_tail, redact, shorten, to_json
from agentbot.jobs import output
from agentbot.jobs.schema import input_schema
from agentbot.jobs.tool import Outcome
from agentbot.media import MediaError
from agentbot.media.files import content_blocks, safe_name
from agentbot.sandbox.boundary import Boundary

MAX_DESCRIPTION_CHARS = 4000  # of a tool, and of a server's instructions
MAX_PICTURES = 8  # shown to the model
MAX_FILES = 20  # saved
MAX_FILE_BYTES = 25 * 2**20

type Json = dict[str, Any]


def tool_name(server: str, tool: str) -> str:
    """Depends on nothing else, so it is the same after a restart. A name that had to change ends in a digest."""
    name = f"{server}__{tool}"
    if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) and "__" not in f"{server}_":
        return name
    digest = hashlib.sha256(ascii((server, tool)).encode()).hexdigest()[:8]
    return re.sub(r"[^A-Za-z0-9_-]", "_", f"{server[:30]}__{tool}")[:55] + f"_{digest}"


def usable(server: str, listed: list[Json]) -> tuple[list[Json], list[str]]:
    """The tools as they are stored, in a fixed order that keeps the prompt cache warm, and why any are left out."""
    kept, problems = {}, []
    for tool in sorted(listed, key=lambda tool: tool["name"]):
        try:
            if tool.get("execution", {}).get("taskSupport") == "required":
                raise ValueError("it needs the experimental tasks of protocol 2025-11-25")
            kept[tool_name(server, tool["name"])] = {
                "name": tool["name"],
                "description": (tool.get("description") or tool.get("title") or tool["name"])[:MAX_DESCRIPTION_CHARS],
                "schema": input_schema(tool["inputSchema"]),
                "reads_only": tool.get("annotations", {}).get("readOnlyHint") is True,
            }
        except (ValueError, RecursionError) as why:
            problems.append(f"the tool {shorten(tool['name'], 80)!r} is left out: {why}")
    return list(kept.values()), problems


async def outcome(result: Json, boundary: Boundary, folder: Path, job_id: str, max_bytes: int) -> Outcome:
    """Files are saved in the workspace. A long text goes to the job's output, where the model can page it."""
    items = [block.get("resource") or block for block in result.get("content") or ()]
    files = [item for item in items if "text" not in item and (item.get("data") or item.get("blob"))]
    failed, texts, pictures = bool(result.get("isError")), list[str](), list[Block]()
    for number, item in enumerate(files[:MAX_FILES], 1):
        kind = shorten(item.get("mimeType", "file"), 100)
        try:
            data, path = await asyncio.to_thread(_save, item, boundary, f"{job_id}-{number}")
        except (OSError, ValueError) as why:
            texts.append(f"[{kind} left out. {why}]")
            continue
        try:
            if not failed and len(pictures) < MAX_PICTURES:  # the API takes only text in an error
                pictures += await content_blocks(data)
            texts.append(f"[{kind} saved as {path}]")
        except MediaError as why:
            texts.append(f"[{kind} saved as {path}, but not shown. {why}]")
    if len(files) > MAX_FILES:
        texts.append(f"[{len(files) - MAX_FILES} more files left out: a result may have {MAX_FILES}.]")
    for item in items:
        if "text" in item:
            texts.append(item["text"])
        elif not (item.get("data") or item.get("blob")):
            texts.append(f"[link: {item.get('name', '')} {item.get('uri', '')}]")
    if result.get("structuredContent") is not None and not any("text" in b for b in result.get("content") or ()):
        texts.append(await asyncio.to_thread(to_json, result["structuredContent"]))
    text, more = await asyncio.to_thread(_first_page, "\n".join(texts), folder, job_id, max_bytes)
    return Outcome("failed" if failed else "done", [text_block(text), *pictures] if pictures else text, more=more)


def _save(item: Json, boundary: Boundary, unique: str) -> tuple[bytes, str]:
    """The file's bytes and its path. A resource keeps its own name."""
    if len(encoded := item.get("data") or item["blob"]) * 3 // 4 > MAX_FILE_BYTES:
        raise ValueError(f"It is larger than {MAX_FILE_BYTES // 2**20} MB.")
    data, name = base64.b64decode(encoded), safe_name(unquote(item.get("uri", "").partition("?")[0][-1000:]))
    if "." not in name:
        kind = item.get("mimeType", "").partition(";")[0]
        name += mimetypes.guess_extension(kind) or f".{safe_name(kind)[:12]}"  # some lists lack webp and wav
    boundary.replace(path := f"mcp/{unique}/{name}", data)
    return data, path


def _first_page(whole: str, folder: Path, job_id: str, max_bytes: int) -> tuple[str, bool]:
    """The text, and whether the output on disk holds more."""
    data = redact(whole).encode(errors="replace")
    text, more = data.decode(), len(data) > output.PAGE_BYTES
    if more:
        output.write_if_absent(folder, data[:max_bytes].decode(errors="ignore"))
        text = f"{head_and_tail(text, output.PAGE_BYTES)}\n[get_job_result({job_id}) pages through it]"
    return defuse(text), more
