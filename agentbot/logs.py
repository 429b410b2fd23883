"""One log for the daemon and its libraries, with secrets taken out of every line."""

import contextlib
import logging
import sys
import traceback
from dataclasses import dataclass
from typing import TYPE_CHECKING, TextIO

from loguru import logger

from agentbot.config.settings import LogSettings
from agentbot.core.text import redact, to_json

if TYPE_CHECKING:
    from loguru import Message


class _FromLibraries(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = record.levelname if record.levelname in ("WARNING", "ERROR", "CRITICAL") else "INFO"
        logger.opt(exception=record.exc_info).log(level, "{}: {}", record.name, record.getMessage())


@dataclass(slots=True)
class _Sink:
    id: int | None = None
    file: TextIO | None = None


_sink = _Sink()


def configure(settings: LogSettings, file: TextIO | None = None) -> None:
    """To standard error, or to `file`."""
    logger.remove()
    _sink.id, _sink.file = _add(settings, file), file
    # Below WARNING the libraries log addresses with tokens in them, and message text.
    logging.basicConfig(handlers=[_FromLibraries()], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    sys.excepthook = lambda _, error, __: logger.opt(exception=error).critical("agentbot crashed")


def change(settings: LogSettings) -> None:
    """Another level or format, to the same place."""
    if _sink.id is not None:
        logger.remove(_sink.id)
        _sink.id = _add(settings, _sink.file)


def _add(settings: LogSettings, file: TextIO | None) -> int:
    as_json = settings.format == "json"

    def write(message: Message) -> None:
        record = message.record
        text = record["message"]
        if error := record["exception"]:  # the standard traceback, which shows no variables
            text += "\n" + "".join(traceback.format_exception(error.value)).rstrip()
        text = redact(text)
        if as_json:
            fields = {"time": record["time"].isoformat(), "level": record["level"].name, "message": text}
            line = to_json(fields | {name: str(value) for name, value in record["extra"].items()})
        else:
            ids = "".join(f"{name}={value} " for name, value in record["extra"].items())
            line = f"{record['time']:%Y-%m-%d %H:%M:%S} {record['level'].name:7} {ids}{text}"
        with contextlib.suppress(OSError):  # a full disk or a closed pipe
            print(line, file=file or sys.stderr, flush=True)
        if file and record["level"].name == "CRITICAL":
            print(line, file=sys.stderr)

    return logger.add(write, level=settings.level.upper(), format=lambda _: "", backtrace=False, diagnose=False)
